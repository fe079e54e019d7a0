#include "client/samples/sample_json.h"

#include "client/samples/sample_fields.h"

/* A key is kept if all of its fields are wanted. */
static const unsigned fields_of_key[KEY_COUNT] = {
    [KEY_CAPTURE] = FIELD_CAPTURE,
    [KEY_CPU] = FIELD_CPU,
    [KEY_PID] = FIELD_PID,
    [KEY_TID] = FIELD_TID,
    [KEY_COMM] = FIELD_COMM,
    [KEY_TIME] = FIELD_TIME,
    [KEY_IP] = FIELD_IP,
    [KEY_SYM] = FIELD_SYM,
    [KEY_SYMOFF] = FIELD_SYMOFF,
    [KEY_DSO] = FIELD_DSO,
    [KEY_ADDR] = FIELD_ADDR,
    [KEY_ADDR_SYM] = FIELD_ADDR | FIELD_SYM,
    [KEY_ADDR_SYMOFF] = FIELD_ADDR | FIELD_SYMOFF,
    [KEY_ADDR_DSO] = FIELD_ADDR | FIELD_DSO,
    [KEY_FLAGS] = FIELD_FLAGS,
    [KEY_PERIOD] = FIELD_PERIOD,
    [KEY_CALLCHAIN] = FIELD_IP,
    [KEY_ROOTED] = FIELD_IP,
    [KEY_BRANCHES] = FIELD_BRSTACK,
};

static void write_chosen_members(struct output *output, struct json_span sample, unsigned fields)
{
    output_text(output, "{");
    bool first = true;
    struct scanner scanner = scanner_of(sample);
    for (struct json_member member = {0};
         scanner_next_member(&scanner, sample_keys, KEY_COUNT, &member);) {
        scanner_take(&scanner);
        if (member.index < KEY_COUNT && (fields_of_key[member.index] & ~fields))
            continue;
        if (!first)
            output_text(output, ",");
        output_json_text(output, member.key.at, scanner.at - member.key.at);
        first = false;
    }
    output_text(output, "}");
}

bool sample_json_is_verbatim(const struct output *output, unsigned fields)
{
    return (fields & FIELDS_ALL) == FIELDS_ALL && !output->is_terminal;
}

void sample_json_write(struct output *output, struct json_span sample, unsigned fields)
{
    if ((fields & FIELDS_ALL) == FIELDS_ALL)
        output_json_text(output, sample.at, sample.length);
    else
        write_chosen_members(output, sample, fields);
    output_text(output, "\n");
}
