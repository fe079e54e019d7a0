/* A listing as a table for each thread, with the names last so that they can be indented. */
#include <inttypes.h>

#include "client/base/duration.h"
#include "client/export/listing_formats.h"

enum {
    /* Deeper lines give their depth as a number, or a recursion would print mostly spaces. */
    MAX_INDENTED_DEPTH = 32,
    TIME_WIDTH = 16,
    DURATION_WIDTH = 10,
    COUNT_WIDTH = 12,
};

struct printer {
    const struct listing_request *request;
    struct output *output;
    GPtrArray *names;
    int64_t calls;
    bool has_lines;
    bool has_estimates;
    bool has_partial;
};

static void write_column(struct output *output, const char *text, size_t width)
{
    output_padding(output, strlen(text), width);
    output_text(output, text);
}

static void write_heading(struct printer *printer, const struct logged_thread *thread)
{
    struct output *output = printer->output;
    output_text(output, printer->has_lines ? "\n# " : "# ");
    output_name(output, thread->comm ?: "[unknown]");
    if (thread->tid >= 0)
        output_printf(output, " %" PRId64 "/%" PRId64, thread->pid, thread->tid);
    if (thread->cpu >= 0)
        output_printf(output, " on CPU %" PRId64, thread->cpu);
    if (printer->request->is_timed)
        output_printf(output, "\n%*s%*s%*s  Function\n", TIME_WIDTH, "Time", DURATION_WIDTH,
                      "Duration", DURATION_WIDTH, "Off CPU");
    else
        output_printf(output, "\n%*s  Function\n", COUNT_WIDTH, "Instructions");
    printer->has_lines = true;
}

static void write_times(struct printer *printer, const struct listing_line *line)
{
    struct output *output = printer->output;
    write_column(output, line->start >= 0 ? duration_format_time(line->start).text : "",
                 TIME_WIDTH);
    char duration[sizeof(struct duration_text) + 1] = "~";
    g_strlcpy(duration + 1, duration_format(line->duration).text, sizeof duration - 1);
    write_column(output, line->duration < 0 ? "" : duration + line->is_measured, DURATION_WIDTH);
    printer->has_estimates |= line->duration >= 0 && !line->is_measured;

    int64_t off_cpu = line->record.kind == LOGGED_CALL   ? line->record.call.off_cpu
                      : line->record.kind == LOGGED_WAIT ? line->duration
                                                         : 0;
    write_column(output, off_cpu > 0 ? duration_format(off_cpu).text : "", DURATION_WIDTH);
}

static void write_instructions(struct output *output, const struct logged_sample *record)
{
    if (record->kind == LOGGED_CALL)
        output_printf(output, "%*" PRId64, COUNT_WIDTH, record->call.instructions);
    else
        output_padding(output, 0, COUNT_WIDTH);
}

static void write_indent(struct output *output, unsigned depth)
{
    for (unsigned i = 0; i <= MIN(depth, MAX_INDENTED_DEPTH); i++)
        output_text(output, "  ");
    if (depth > MAX_INDENTED_DEPTH)
        output_printf(output, "(%u) ", depth);
}

static void write_call(struct printer *printer, const struct logged_sample *record)
{
    static const char *const notes[2][2] = {{"  [start and end not seen]", "  [start not seen]"},
                                            {"  [end not seen]", ""}};
    output_name(printer->output, printer->names->pdata[record->function]);
    output_text(printer->output, notes[record->call.call_seen][record->call.return_seen]);
    printer->has_partial |= !record->call.call_seen || !record->call.return_seen;
    printer->calls++;
}

static void write_line(struct printer *printer, const struct listing_line *line, int64_t repeats)
{
    struct output *output = printer->output;
    const struct logged_sample *record = &line->record;
    if (printer->request->is_timed)
        write_times(printer, line);
    else
        write_instructions(output, record);
    write_indent(output, line->depth + line->is_in_gap);
    if (record->kind == LOGGED_CALL) {
        write_call(printer, record);
    } else {
        g_autofree char *gap = record->kind == LOGGED_GAP ? sample_log_name_gap(record) : NULL;
        output_name(output, gap ?: SAMPLE_LOG_WAIT_NAME);
    }
    if (line->hidden_function >= 0) {
        output_text(output, " in ");
        output_name(output, printer->names->pdata[line->hidden_function]);
    }
    if (repeats > 1)
        output_printf(output, ", %" PRId64 " times", repeats);
    output_text(output, "\n");
}

static bool is_same_gap(const struct listing_line *one, const struct listing_line *other)
{
    return one->record.kind == LOGGED_GAP && other->record.kind == LOGGED_GAP &&
           g_str_equal(one->record.gap.reason, other->record.gap.reason) &&
           one->depth == other->depth && one->hidden_function == other->hidden_function;
}

/* A row of like gaps becomes one line, with the sum of their durations if all are known. */
static void write_thread(struct printer *printer, struct logged_thread *thread)
{
    g_auto(CallListing) listing = {0};
    call_listing_init(&listing, printer->request, thread);
    struct listing_line next;
    bool has_next = call_listing_next(&listing, &next);
    if (has_next)
        write_heading(printer, thread);
    while (has_next && !printer->output->failure) {
        struct listing_line line = next;
        int64_t repeats = 1;
        for (; (has_next = call_listing_next(&listing, &next)) && is_same_gap(&line, &next);
             repeats++)
            line.duration =
                MIN(line.duration, next.duration) < 0 ? -1 : line.duration + next.duration;
        write_line(printer, &line, repeats);
    }
}

int64_t listing_write_text(const struct listing_request *request, struct output *output)
{
    g_autoptr(GPtrArray) names = sample_log_name_functions(request->log);
    struct printer printer = {.request = request, .output = output, .names = names};
    for (int32_t i = 0; i < row_table_count(&request->log->threads) && !output->failure; i++)
        write_thread(&printer, row_table_at(&request->log->threads, i));
    if (printer.has_estimates)
        output_text(output,
                    "# ~ marks durations that are estimated between the trace's timestamps.\n");
    if (printer.has_partial)
        output_text(output, "# A call whose start or end was not seen may have taken longer.\n");
    return printer.calls;
}
