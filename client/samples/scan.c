#include "client/samples/scan.h"

#include <glib.h>

/* Each name is spelled as it opens a member, so that one comparison recognises and measures it. */
#define OPENING(name)                                                                              \
    {                                                                                              \
        "\"" name "\":", sizeof(name) + 2                                                          \
    }

static const struct json_span openings[KEY_UNKNOWN] = {
    [KEY_TYPE] = OPENING("type"),
    [KEY_CAPTURE] = OPENING("capture"),
    [KEY_CPU] = OPENING("cpu"),
    [KEY_PID] = OPENING("pid"),
    [KEY_TID] = OPENING("tid"),
    [KEY_COMM] = OPENING("comm"),
    [KEY_TIME] = OPENING("time"),
    [KEY_IP] = OPENING("ip"),
    [KEY_SYM] = OPENING("sym"),
    [KEY_SYMOFF] = OPENING("symoff"),
    [KEY_DSO] = OPENING("dso"),
    [KEY_ADDR] = OPENING("addr"),
    [KEY_ADDR_SYM] = OPENING("addr_sym"),
    [KEY_ADDR_SYMOFF] = OPENING("addr_symoff"),
    [KEY_ADDR_DSO] = OPENING("addr_dso"),
    [KEY_FLAGS] = OPENING("flags"),
    [KEY_PERIOD] = OPENING("period"),
    [KEY_CALLCHAIN] = OPENING("callchain"),
    [KEY_ROOTED] = OPENING("rooted"),
    [KEY_BRANCHES] = OPENING("branches"),
    [KEY_FROM] = OPENING("from"),
    [KEY_TO] = OPENING("to"),
    [KEY_REASON] = OPENING("reason"),
    [KEY_LOST] = OPENING("lost"),
    [KEY_BYTES] = OPENING("bytes"),
    [KEY_SAMPLES] = OPENING("samples"),
    [KEY_TRACK] = OPENING("track"),
    [KEY_SRCLINE] = OPENING("srcline"),
    [KEY_INLINED] = OPENING("inlined"),
    [KEY_INSN] = OPENING("insn"),
    [KEY_DISASM] = OPENING("disasm"),
    [KEY_SITE] = OPENING("site"),
    [KEY_START] = OPENING("start"),
    [KEY_DEPTH] = OPENING("depth"),
    [KEY_ENTRY_TIME] = OPENING("entry_time"),
    [KEY_EXIT_TIME] = OPENING("exit_time"),
    [KEY_FIRST_INSTRUCTION] = OPENING("first_instruction"),
    [KEY_INSTRUCTIONS] = OPENING("instructions"),
    [KEY_TAKEN_BRANCHES] = OPENING("taken_branches"),
    [KEY_CALL_SEEN] = OPENING("call_seen"),
    [KEY_RETURN_SEEN] = OPENING("return_seen"),
    [KEY_JUMPED] = OPENING("jumped"),
    [KEY_ENTRY_MEASURED] = OPENING("entry_measured"),
    [KEY_EXIT_MEASURED] = OPENING("exit_measured"),
};

/* These three are given the first character of something, and return what follows it. */
static const char *skip_string(const char *at, const char *end)
{
    for (const char *quote = at; (quote = memchr(quote + 1, '"', end - quote - 1));) {
        const char *backslashes = quote;
        while (backslashes[-1] == '\\')
            backslashes--;
        if ((quote - backslashes) % 2 == 0)
            return quote + 1;
    }
    return end;
}

static const char *skip_container(const char *at, const char *end)
{
    for (size_t depth = 0; at < end;) {
        if (*at == '"') {
            at = skip_string(at, end);
            continue;
        }
        char character = *at++;
        if (character == '[' || character == '{')
            depth++;
        else if ((character == ']' || character == '}') && --depth == 0)
            break;
    }
    return at;
}

static const char *skip_value(const char *at, const char *end)
{
    if (at < end && *at == '"')
        return skip_string(at, end);
    if (at < end && (*at == '[' || *at == '{'))
        return skip_container(at, end);
    while (at < end && *at != ',' && *at != '}' && *at != ']')
        at++;
    return at;
}

/* Steps over the bracket or comma before an item. NULL if there are no more. */
static const char *start_of_item(struct json_span container)
{
    if (container.length < 3 || container.at[1] == ']' || container.at[1] == '}')
        return NULL;
    return container.at + 1;
}

static enum key find_key(const char *at, const char *end, enum key likeliest)
{
    for (unsigned i = 0, key = likeliest; i < KEY_UNKNOWN; i++, key++) {
        if (key >= KEY_UNKNOWN)
            key = 0;
        struct json_span opening = openings[key];
        if (opening.length <= (size_t)(end - at) && at[1] == opening.at[1] &&
            memcmp(at, opening.at, opening.length) == 0)
            return key;
    }
    return KEY_UNKNOWN;
}

bool scan_member(struct json_span *object, struct member *member)
{
    const char *at = start_of_item(*object);
    if (!at || *at != '"')
        return false;
    const char *end = object->at + object->length;
    member->key = find_key(at, end, member->text.at ? member->key + 1 : KEY_TYPE);
    const char *colon =
        member->key == KEY_UNKNOWN ? skip_string(at, end) : at + openings[member->key].length - 1;
    if (colon == end)
        return false;
    const char *after = skip_value(colon + 1, end);
    member->text = (struct json_span){at, after - at};
    member->value = (struct json_span){colon + 1, after - colon - 1};
    *object = (struct json_span){after, end - after};
    return true;
}

bool scan_element(struct json_span *array, struct json_span *element)
{
    const char *at = start_of_item(*array);
    if (!at)
        return false;
    const char *end = array->at + array->length;
    const char *after = skip_value(at, end);
    *element = (struct json_span){at, after - at};
    *array = (struct json_span){after, end - after};
    return true;
}

void scan_object(struct json_span object, struct scanned *scanned)
{
    *scanned = (struct scanned){0};
    for (struct member member = {0}; scan_member(&object, &member);) {
        if (!scan_equals(member.value, "null"))
            scanned->values[member.key] = member.value;
    }
}

uint64_t scan_unsigned(struct json_span number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < number.length && number.at[i] >= '0' && number.at[i] <= '9'; i++)
        value = value * 10 + (number.at[i] - '0');
    return value;
}

unsigned scan_flags(struct json_span list)
{
    static const struct {
        const char *json;
        enum branch_flag flag;
    } names[] = {
        {"\"call\"", BRANCH_CALL},
        {"\"return\"", BRANCH_RETURN},
        {"\"conditional\"", BRANCH_CONDITIONAL},
        {"\"syscall\"", BRANCH_SYSCALL},
        {"\"async\"", BRANCH_ASYNC},
        {"\"interrupt\"", BRANCH_INTERRUPT},
        {"\"trace_begin\"", BRANCH_TRACE_BEGIN},
        {"\"trace_end\"", BRANCH_TRACE_END},
    };
    unsigned flags = BRANCH_ANY;
    for (struct json_span element; scan_element(&list, &element);) {
        for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
            flags |= scan_equals(element, names[i].json) ? names[i].flag : 0;
    }
    return flags;
}
