#include "client/samples/sample_text.h"

#include "client/base/terminal.h"
#include "client/samples/sample_fields.h"

enum {
    COMM_WIDTH = 16,
    ID_WIDTH = 7,
    CPU_DIGITS = 3,
    SECONDS_WIDTH = 5,
    MICROSECOND_DIGITS = 6,
    NANOSECOND_DIGITS = 9,
    PERIOD_WIDTH = 10,
    FLAGS_WIDTH = 21,
    ADDRESS_WIDTH = 16,
};

static struct json_span or_else(struct json_span value, const char *fallback)
{
    return value.length > 0 ? value : (struct json_span){fallback, strlen(fallback)};
}

static void write_span(struct output *output, struct json_span text)
{
    output_bytes(output, text.at, text.length);
}

static void write_right(struct output *output, struct json_span text, size_t width)
{
    output_padding(output, text.length, width);
    write_span(output, text);
}

/*
 * Whether the text is printable ASCII with no backslash. The loop has no early exit, which is
 * faster, as this runs for every name.
 */
static bool is_plain(struct json_span text)
{
    bool plain = true;
    for (size_t i = 0; i < text.length; i++)
        plain &= ((unsigned char)(text.at[i] - ' ') <= '~' - ' ') & (text.at[i] != '\\');
    return plain;
}

static void write_string(struct output *output, struct json_span string, size_t width)
{
    if (is_plain(string)) {
        write_right(output, json_span_unquote(string), width);
        return;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *escaped = json_span_string(string, text)
                                   ? terminal_escape(text->str, text->len)
                                   : terminal_escape(string.at, string.length);
    output_padding(output, g_utf8_strlen(escaped, -1), width);
    output_text(output, escaped);
}

static void write_zero_padded(struct output *output, struct json_span digits, size_t width)
{
    for (size_t i = digits.length; i < width; i++)
        output_text(output, "0");
    write_span(output, digits);
}

static void write_hex(struct output *output, uint64_t value)
{
    char digits[2 * sizeof value];
    size_t first = sizeof digits;
    do {
        digits[--first] = "0123456789abcdef"[value % 16];
        value /= 16;
    } while (value > 0);
    output_bytes(output, digits + first, sizeof digits - first);
}

/* Seconds and microseconds are cut from the digits of the nanoseconds. */
static void write_time(struct output *output, struct json_span time)
{
    size_t whole = time.length - MIN(time.length, NANOSECOND_DIGITS);
    size_t dropped = MIN(time.length, NANOSECOND_DIGITS - MICROSECOND_DIGITS);
    write_right(output, or_else((struct json_span){time.at, whole}, "0"), SECONDS_WIDTH);
    output_text(output, ".");
    write_zero_padded(output, (struct json_span){time.at + whole, time.length - whole - dropped},
                      MICROSECOND_DIGITS);
    output_text(output, ": ");
}

static void write_ids(struct output *output, const struct json_span *values, unsigned fields)
{
    struct json_span pid = or_else(values[KEY_PID], "-1");
    struct json_span tid = or_else(values[KEY_TID], "-1");
    write_right(output, fields & FIELD_PID ? pid : tid, ID_WIDTH);
    if ((fields & FIELD_PID) && (fields & FIELD_TID)) {
        output_text(output, "/");
        write_span(output, tid);
        output_padding(output, tid.length, ID_WIDTH);
    }
    output_text(output, " ");
}

void sample_text_write_origin(struct output *output, const struct sample_members *sample,
                              unsigned fields)
{
    const struct json_span *values = sample->values;
    if (fields & FIELD_CAPTURE) {
        write_string(output, values[KEY_CAPTURE], 0);
        output_text(output, " ");
    }
    if (fields & FIELD_COMM) {
        write_string(output, or_else(values[KEY_COMM], "\"[unknown]\""),
                     values[KEY_CALLCHAIN].length > 0 ? 0 : COMM_WIDTH);
        output_text(output, " ");
    }
    if (fields & (FIELD_PID | FIELD_TID))
        write_ids(output, values, fields);
    if (fields & FIELD_CPU) {
        output_text(output, "[");
        write_zero_padded(output, or_else(values[KEY_CPU], "-01"), CPU_DIGITS);
        output_text(output, "] ");
    }
    if ((fields & FIELD_TIME) && values[KEY_TIME].length > 0)
        write_time(output, values[KEY_TIME]);
}

/* `place` points to the value of ip or of addr. Those of its sym, symoff and dso follow it. */
static void write_names(struct output *output, const struct json_span *place, unsigned fields)
{
    struct json_span sym = place[KEY_SYM - KEY_IP];
    if (fields & FIELD_SYM) {
        output_text(output, " ");
        write_string(output, or_else(sym, "\"[unknown]\""), 0);
        if ((fields & FIELD_SYMOFF) && sym.length > 0) {
            output_text(output, "+0x");
            write_hex(output, json_span_integer(place[KEY_SYMOFF - KEY_IP], 0));
        }
    }
    if (fields & FIELD_DSO) {
        output_text(output, " (");
        write_string(output, or_else(place[KEY_DSO - KEY_IP], "\"[unknown]\""), 0);
        output_text(output, ")");
    }
}

static void write_place(struct output *output, const struct json_span *place, unsigned fields,
                        size_t width)
{
    struct json_span address = json_span_unquote(place[0]);
    size_t prefix = MIN(address.length, strlen("0x"));
    write_right(output, (struct json_span){address.at + prefix, address.length - prefix}, width);
    write_names(output, place, fields);
}

/* As in perf, a source line has a line to itself, under what it belongs to. */
static void write_source_line(struct output *output, struct json_span srcline)
{
    if (srcline.length == 0)
        return;
    output_text(output, "  ");
    write_string(output, srcline, 0);
    output_text(output, "\n");
}

/*
 * Each inlined function is printed as a frame of its own, at the address of the frame that contains
 * it.
 */
static void write_frame(struct output *output, const struct json_span *values, unsigned fields)
{
    struct json_span inlined = values[KEY_INLINED];
    for (struct scanner list = scanner_of(inlined); scanner_next_element(&list);) {
        struct sample_members inner;
        sample_members_take(&list, &inner);
        inner.values[KEY_IP] = values[KEY_IP];
        output_text(output, "\t");
        write_place(output, &inner.values[KEY_IP], fields & FIELD_SYM, ADDRESS_WIDTH);
        output_text(output, " (inlined)\n");
        if (fields & FIELD_SRCLINE)
            write_source_line(output, inner.values[KEY_SRCLINE]);
    }
    output_text(output, "\t");
    write_place(output, &values[KEY_IP], fields, ADDRESS_WIDTH);
    output_text(output, "\n");
    write_source_line(output, values[KEY_SRCLINE]);
}

void sample_text_write_frames(struct output *output, struct json_span callchain, unsigned fields)
{
    for (struct scanner list = scanner_of(callchain); scanner_next_element(&list);) {
        struct sample_members frame;
        sample_members_take(&list, &frame);
        write_frame(output, frame.values, fields);
    }
}

static const char *branch_kind(unsigned flags)
{
    if (flags & BRANCH_SYSCALL)
        return flags & BRANCH_RETURN ? "sysret" : "syscall";
    if ((flags & BRANCH_INTERRUPT) && (flags & BRANCH_RETURN))
        return "iret";
    if (flags & BRANCH_INTERRUPT)
        return flags & BRANCH_ASYNC ? "hw int" : "int";
    if (flags & BRANCH_CALL)
        return "call";
    if (flags & BRANCH_RETURN)
        return "return";
    return flags & BRANCH_CONDITIONAL ? "jcc" : "jmp";
}

static void write_flags(struct output *output, struct json_span list)
{
    unsigned flags = sample_branch_flags(list);
    const char *edge = "";
    if (flags & (BRANCH_TRACE_BEGIN | BRANCH_TRACE_END))
        edge = flags & BRANCH_TRACE_BEGIN ? "tr strt " : "tr end  ";
    const char *kind = list.length > 0 ? branch_kind(flags) : "";
    output_text(output, "  ");
    output_text(output, edge);
    output_text(output, kind);
    output_padding(output, strlen(edge) + strlen(kind), FLAGS_WIDTH + 1);
}

static void write_event(struct output *output, struct json_span type)
{
    if (SAMPLE_HAS_TYPE(type, SAMPLE_TYPE_BRANCH))
        output_text(output, "branches");
    else if (SAMPLE_HAS_TYPE(type, SAMPLE_TYPE_INSTRUCTION))
        output_text(output, "instructions");
    else
        write_string(output, type, 0);
    output_text(output, ": ");
}

/* perf's last columns are for prediction, transactions and cycles, which trace does not record. */
static void write_last_branches(struct output *output, struct json_span branches)
{
    for (struct scanner list = scanner_of(branches); scanner_next_element(&list);) {
        struct sample_members branch;
        sample_members_take(&list, &branch);
        output_text(output, " ");
        write_string(output, branch.values[KEY_FROM], 0);
        output_text(output, "/");
        write_string(output, branch.values[KEY_TO], 0);
        output_text(output, "/-/-/-/0//- ");
    }
}

static void write_amount(struct output *output, struct json_span amount, const char *unit)
{
    if (amount.length == 0)
        return;
    output_text(output, ", ");
    write_span(output, amount);
    output_text(output, unit);
}

static void write_gap(struct output *output, const struct json_span *values, unsigned fields)
{
    output_padding(output, 0, fields & FIELD_PERIOD ? PERIOD_WIDTH + 1 : 0);
    output_text(output, "gap: ");
    write_string(output, values[KEY_REASON], 0);
    output_text(output, json_span_equals(values[KEY_LOST], "true") ? " (lost" : " (paused");
    write_amount(output, values[KEY_BYTES], " bytes");
    write_amount(output, values[KEY_SAMPLES], " samples");
    output_text(output, ")");
    if (values[KEY_IP].length > 0) {
        output_text(output, " at ");
        write_place(output, &values[KEY_IP], FIELDS_ALL, 0);
    }
    output_text(output, "\n");
}

static void write_instruction(struct output *output, const struct json_span *values)
{
    struct json_span digits = json_span_unquote(values[KEY_INSN]);
    if (digits.length > 0)
        output_text(output, " insn:");
    for (size_t i = 0; i + 2 <= digits.length; i += 2) {
        output_text(output, " ");
        output_bytes(output, digits.at + i, 2);
    }
    if (values[KEY_DISASM].length > 0) {
        output_text(output, "\t\t");
        write_string(output, values[KEY_DISASM], 0);
    }
}

static void write_call(struct output *output, const struct json_span *values)
{
    output_text(output, " depth ");
    write_span(output, values[KEY_DEPTH]);
    write_amount(output, values[KEY_INSTRUCTIONS], " instructions");
    if (values[KEY_ENTRY_TIME].length > 0 && values[KEY_EXIT_TIME].length > 0) {
        int64_t span = (int64_t)((uint64_t)json_span_integer(values[KEY_EXIT_TIME], 0) -
                                 (uint64_t)json_span_integer(values[KEY_ENTRY_TIME], 0));
        bool is_measured = json_span_equals(values[KEY_ENTRY_MEASURED], "true") &&
                           json_span_equals(values[KEY_EXIT_MEASURED], "true");
        char text[48];
        g_snprintf(text, sizeof text, ", %s%" G_GINT64_FORMAT " ns", is_measured ? "" : "~", span);
        output_text(output, text);
    }
    write_amount(output, values[KEY_OFF_CPU], " ns off the CPU");
    if (json_span_equals(values[KEY_JUMPED], "true"))
        output_text(output, ", by a jump");
    if (json_span_equals(values[KEY_CALL_SEEN], "false"))
        output_text(output, ", call not seen");
    if (json_span_equals(values[KEY_RETURN_SEEN], "false"))
        output_text(output, ", return not seen");
}

static void write_execution(struct output *output, const struct json_span *values, unsigned fields)
{
    if (fields & FIELD_PERIOD) {
        write_right(output, or_else(values[KEY_PERIOD], "1"), PERIOD_WIDTH);
        output_text(output, " ");
    }
    if (fields & FIELD_EVENT)
        write_event(output, values[KEY_TYPE]);
    if (fields & FIELD_FLAGS)
        write_flags(output, values[KEY_FLAGS]);
    bool has_frames = (fields & FIELD_IP) && values[KEY_CALLCHAIN].length > 0;
    bool has_target = (fields & FIELD_ADDR) && values[KEY_ADDR].length > 0;
    if ((fields & FIELD_IP) && !has_frames) {
        output_text(output, " ");
        write_place(output, &values[KEY_IP], fields, ADDRESS_WIDTH);
    } else if (!has_frames && !has_target) {
        write_names(output, &values[KEY_IP], fields);
    }
    if (has_target) {
        output_text(output, " => ");
        write_place(output, &values[KEY_ADDR], fields, ADDRESS_WIDTH);
    }
    if (fields & FIELD_BRSTACK)
        write_last_branches(output, values[KEY_BRANCHES]);
    if (values[KEY_DEPTH].length > 0)
        write_call(output, values);
    write_instruction(output, values);
    output_text(output, "\n");
    if (has_frames) {
        sample_text_write_frames(output, values[KEY_CALLCHAIN], fields);
        output_text(output, "\n");
    } else if (values[KEY_INLINED].length > strlen("[]")) {
        write_frame(output, values, fields);
    } else {
        write_source_line(output, values[KEY_SRCLINE]);
    }
}

void sample_text_write(struct output *output, struct json_span sample, unsigned fields)
{
    struct sample_members members;
    sample_members_read(sample, &members);
    sample_text_write_origin(output, &members, fields);
    if (SAMPLE_HAS_TYPE(members.values[KEY_TYPE], SAMPLE_TYPE_GAP))
        write_gap(output, members.values, fields);
    else
        write_execution(output, members.values, fields);
}
