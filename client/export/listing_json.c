/* A listing as a JSON object for each line. There can be millions, so no tree is built for them. */
#include "client/export/json_strings.h"
#include "client/export/listing_formats.h"

struct writer {
    const struct listing_request *request;
    struct output *output;
    GHashTable *texts;
    int64_t calls;
};

static void write_key(struct output *output, const char *key)
{
    output_text(output, ",\"");
    output_text(output, key);
    output_text(output, "\":");
}

/* A negative number is not known. */
static void write_number(struct output *output, const char *key, int64_t value)
{
    write_key(output, key);
    if (value >= 0)
        output_decimal(output, value);
    else
        output_text(output, "null");
}

static void write_bool(struct output *output, const char *key, bool value)
{
    write_key(output, key);
    output_text(output, value ? "true" : "false");
}

static void write_text(struct writer *writer, const char *key, const char *text)
{
    write_key(writer->output, key);
    json_strings_write(writer->texts, writer->output, text);
}

static void write_function(struct writer *writer, int32_t index)
{
    const struct logged_function *function = row_table_at(&writer->request->log->functions, index);
    write_text(writer, "sym", function->sym);
    write_text(writer, "dso", function->dso);
    if (!function->sym && function->start != PROFILE_NO_ADDRESS)
        output_printf(writer->output, ",\"start\":\"0x%" G_GINT64_MODIFIER "x\"", function->start);
}

static void write_call(struct writer *writer, const struct listing_line *line)
{
    struct output *output = writer->output;
    const struct logged_sample *record = &line->record;
    write_function(writer, record->function);
    write_number(output, "off_cpu", line->duration >= 0 ? record->call.off_cpu : -1);
    write_number(output, "instructions", record->call.instructions);
    write_bool(output, "call_seen", record->call.call_seen);
    write_bool(output, "return_seen", record->call.return_seen);
    write_bool(output, "jumped", record->call.jumped);
    writer->calls++;
}

static void write_line(struct writer *writer, const struct logged_thread *thread,
                       const struct listing_line *line)
{
    struct output *output = writer->output;
    const struct logged_sample *record = &line->record;
    output_text(output, "{\"type\":\"");
    output_text(output, record->kind == LOGGED_CALL   ? SAMPLE_TYPE_CALL "\""
                        : record->kind == LOGGED_WAIT ? SAMPLE_TYPE_WAIT "\""
                                                      : SAMPLE_TYPE_GAP "\"");
    write_number(output, "cpu", record->cpu);
    write_number(output, "pid", thread->pid);
    write_number(output, "tid", thread->tid);
    write_text(writer, "comm", record->comm);
    write_number(output, "track", thread->track);
    write_number(output, "depth", line->depth);
    write_number(output, "entry_time", line->start);
    write_number(output, "exit_time", line->duration >= 0 ? line->start + line->duration : -1);
    write_number(output, "duration", line->duration);
    write_bool(output, "measured", line->is_measured);
    if (record->kind == LOGGED_CALL)
        write_call(writer, line);
    if (record->kind == LOGGED_GAP) {
        write_text(writer, "reason", record->gap.reason);
        write_bool(output, "lost", record->gap.lost);
    }
    if (line->hidden_function >= 0)
        write_function(writer, line->hidden_function);
    output_text(output, "}\n");
}

int64_t listing_write_json(const struct listing_request *request, struct output *output)
{
    g_autoptr(GHashTable) texts = json_strings_new();
    struct writer writer = {.request = request, .output = output, .texts = texts};
    for (int32_t i = 0; i < row_table_count(&request->log->threads) && !output->failure; i++) {
        struct logged_thread *thread = row_table_at(&request->log->threads, i);
        g_auto(CallListing) listing = {0};
        call_listing_init(&listing, request, thread);
        for (struct listing_line line; !output->failure && call_listing_next(&listing, &line);)
            write_line(&writer, thread, &line);
    }
    return writer.calls;
}
