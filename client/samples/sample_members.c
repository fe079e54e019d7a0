#include "client/samples/sample_members.h"

const struct json_span sample_keys[KEY_COUNT] = {
    [KEY_TYPE] = JSON_KEY(SAMPLE_KEY_TYPE),
    [KEY_CAPTURE] = JSON_KEY(SAMPLE_KEY_CAPTURE),
    [KEY_CPU] = JSON_KEY(SAMPLE_KEY_CPU),
    [KEY_PID] = JSON_KEY(SAMPLE_KEY_PID),
    [KEY_TID] = JSON_KEY(SAMPLE_KEY_TID),
    [KEY_COMM] = JSON_KEY(SAMPLE_KEY_COMM),
    [KEY_TIME] = JSON_KEY(SAMPLE_KEY_TIME),
    [KEY_IP] = JSON_KEY(SAMPLE_KEY_IP),
    [KEY_SYM] = JSON_KEY(SAMPLE_KEY_SYM),
    [KEY_SYMOFF] = JSON_KEY(SAMPLE_KEY_SYMOFF),
    [KEY_DSO] = JSON_KEY(SAMPLE_KEY_DSO),
    [KEY_ADDR] = JSON_KEY(SAMPLE_KEY_ADDR),
    [KEY_ADDR_SYM] = JSON_KEY(SAMPLE_KEY_ADDR_SYM),
    [KEY_ADDR_SYMOFF] = JSON_KEY(SAMPLE_KEY_ADDR_SYMOFF),
    [KEY_ADDR_DSO] = JSON_KEY(SAMPLE_KEY_ADDR_DSO),
    [KEY_FLAGS] = JSON_KEY(SAMPLE_KEY_FLAGS),
    [KEY_PERIOD] = JSON_KEY(SAMPLE_KEY_PERIOD),
    [KEY_CALLCHAIN] = JSON_KEY(SAMPLE_KEY_CALLCHAIN),
    [KEY_ROOTED] = JSON_KEY(SAMPLE_KEY_ROOTED),
    [KEY_BRANCHES] = JSON_KEY(SAMPLE_KEY_BRANCHES),
    [KEY_FROM] = JSON_KEY(SAMPLE_KEY_FROM),
    [KEY_TO] = JSON_KEY(SAMPLE_KEY_TO),
    [KEY_REASON] = JSON_KEY(SAMPLE_KEY_REASON),
    [KEY_LOST] = JSON_KEY(SAMPLE_KEY_LOST),
    [KEY_BYTES] = JSON_KEY(SAMPLE_KEY_BYTES),
    [KEY_SAMPLES] = JSON_KEY(SAMPLE_KEY_SAMPLES),
    [KEY_SRCLINE] = JSON_KEY(SAMPLE_KEY_SRCLINE),
    [KEY_INLINED] = JSON_KEY(SAMPLE_KEY_INLINED),
    [KEY_INSN] = JSON_KEY(SAMPLE_KEY_INSN),
    [KEY_DISASM] = JSON_KEY(SAMPLE_KEY_DISASM),
    [KEY_SITE] = JSON_KEY(SAMPLE_KEY_SITE),
    [KEY_START] = JSON_KEY(SAMPLE_KEY_START),
    [KEY_DEPTH] = JSON_KEY(SAMPLE_KEY_DEPTH),
    [KEY_ENTRY_TIME] = JSON_KEY(SAMPLE_KEY_ENTRY_TIME),
    [KEY_EXIT_TIME] = JSON_KEY(SAMPLE_KEY_EXIT_TIME),
    [KEY_FIRST_INSTRUCTION] = JSON_KEY(SAMPLE_KEY_FIRST_INSTRUCTION),
    [KEY_INSTRUCTIONS] = JSON_KEY(SAMPLE_KEY_INSTRUCTIONS),
    [KEY_TAKEN_BRANCHES] = JSON_KEY(SAMPLE_KEY_TAKEN_BRANCHES),
    [KEY_CALL_SEEN] = JSON_KEY(SAMPLE_KEY_CALL_SEEN),
    [KEY_RETURN_SEEN] = JSON_KEY(SAMPLE_KEY_RETURN_SEEN),
    [KEY_JUMPED] = JSON_KEY(SAMPLE_KEY_JUMPED),
    [KEY_ENTRY_MEASURED] = JSON_KEY(SAMPLE_KEY_ENTRY_MEASURED),
    [KEY_EXIT_MEASURED] = JSON_KEY(SAMPLE_KEY_EXIT_MEASURED),
    [KEY_TRACK] = JSON_KEY(SAMPLE_KEY_TRACK),
};

bool sample_is_gap(struct json_span sample)
{
    struct scanner scanner = scanner_of(sample);
    for (struct json_member member = {0};
         scanner_next_member(&scanner, &sample_keys[KEY_TYPE], 1, &member);) {
        struct json_span value = scanner_take(&scanner);
        if (member.index == 0)
            return SAMPLE_HAS_TYPE(value, SAMPLE_TYPE_GAP);
    }
    return false;
}

unsigned sample_branch_flags(struct json_span list)
{
    static const struct {
        struct json_span name;
        enum branch_flag flag;
    } names[] = {
        {JSON_KEY(SAMPLE_FLAG_CALL), BRANCH_CALL},
        {JSON_KEY(SAMPLE_FLAG_RETURN), BRANCH_RETURN},
        {JSON_KEY(SAMPLE_FLAG_CONDITIONAL), BRANCH_CONDITIONAL},
        {JSON_KEY(SAMPLE_FLAG_SYSCALL), BRANCH_SYSCALL},
        {JSON_KEY(SAMPLE_FLAG_ASYNC), BRANCH_ASYNC},
        {JSON_KEY(SAMPLE_FLAG_INTERRUPT), BRANCH_INTERRUPT},
        {JSON_KEY(SAMPLE_FLAG_TRACE_BEGIN), BRANCH_TRACE_BEGIN},
        {JSON_KEY(SAMPLE_FLAG_TRACE_END), BRANCH_TRACE_END},
    };
    unsigned flags = BRANCH_ANY;
    for (struct scanner scanner = scanner_of(list); scanner_next_element(&scanner);) {
        struct json_span value = scanner_take(&scanner);
        for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
            if (value.length == names[i].name.length &&
                memcmp(value.at, names[i].name.at, value.length) == 0)
                flags |= names[i].flag;
        }
    }
    return flags;
}
