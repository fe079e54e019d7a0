/*
 * Every call, in Chrome's trace event format. A call is a pair of events, since a start and a
 * length would be rounded apart and cease to nest. Calls have no "args": speedscope makes those
 * part of the name.
 */
#include <inttypes.h>

#include "client/export/formats.h"
#include "client/export/json_strings.h"
#include "client/export/slices.h"
#include "proto/time_units.h"

enum {
    NUDGE_PICOSECONDS = 2,
    MAX_NUDGE_PICOSECONDS = 498,
};

struct timeline {
    const struct slices *slices;
    struct output *output;
    GHashTable *names;

    /* Of the thread that is being written. */
    char ids[64];
    int64_t written_time;
    bool has_written_begin;
    int nudge;
};

static void write_three_digits(struct output *output, int value)
{
    char digits[] = {(char)('0' + value / 100), (char)('0' + value / 10 % 10),
                     (char)('0' + value % 10)};
    output_bytes(output, digits, sizeof digits);
}

/*
 * If a begin event and an end event have the same time, speedscope guesses their order, often
 * wrongly. So within one nanosecond, each change from begin to end or back adds two picoseconds.
 * Times count from the origin, so that a double still holds those.
 */
static void write_time(struct timeline *timeline, const struct slice_edge *edge)
{
    if (edge->time != timeline->written_time)
        timeline->nudge = 0;
    else if (edge->begins != timeline->has_written_begin && timeline->nudge < MAX_NUDGE_PICOSECONDS)
        timeline->nudge += NUDGE_PICOSECONDS;
    timeline->written_time = edge->time;
    timeline->has_written_begin = edge->begins;
    int64_t nanoseconds = edge->time - timeline->slices->origin;
    output_decimal(timeline->output, nanoseconds / 1000);
    output_text(timeline->output, ".");
    write_three_digits(timeline->output, (int)(nanoseconds % 1000));
    if (timeline->nudge > 0)
        write_three_digits(timeline->output, timeline->nudge);
}

static void write_event(const struct slice_edge *edge, void *user_data)
{
    struct timeline *timeline = user_data;
    struct output *output = timeline->output;
    output_text(output, edge->begins ? ",\n{\"ph\":\"B\"," : ",\n{\"ph\":\"E\",");
    output_text(output, timeline->ids);
    output_text(output, ",\"ts\":");
    write_time(timeline, edge);
    output_text(output, ",\"name\":");
    json_strings_write(timeline->names, output, edge->name);
    /*
     * Perfetto drops a call that is this deep. Its end would then close an outer call of the same
     * name, unless their categories differ.
     */
    bool is_deep = slice_is_call(edge) && edge->depth >= PERFETTO_MAX_DEPTH;
    if (!edge->begins && !is_deep) {
        output_text(output, "}");
        return;
    }
    output_text(output, ",\"cat\":\"");
    output_text(output, slice_kind_text(edge->kind));
    output_text(output, is_deep ? ",deep" : "");
    output_text(output, slice_marks_text(edge->marks));
    output_text(output, "\"}");
}

static void write_label(struct timeline *timeline, const char *kind, const char *label)
{
    output_printf(timeline->output,
                  ",\n{\"ph\":\"M\",%s,\"name\":\"%s\",\"args\":{\"name\":", timeline->ids, kind);
    json_strings_write(timeline->names, timeline->output, g_intern_string(label));
    output_text(timeline->output, "}}");
}

static void write_thread(struct timeline *timeline, int32_t index)
{
    struct slice_track track = slices_track(timeline->slices, index);
    g_snprintf(timeline->ids, sizeof timeline->ids, "\"pid\":%" PRId64 ",\"tid\":%" PRId64,
               track.pid, track.tid);
    if (track.pid == track.tid)
        write_label(timeline, "process_name", track.name);
    write_label(timeline, "thread_name", track.name);
    g_free(track.name);
    timeline->written_time = -1;
    slices_walk(timeline->slices, index, timeline->output, write_event, timeline);
}

bool export_timeline(struct session *session, struct output *output, GError **error)
{
    struct sample_log_request request = {.what = "--format timeline"};
    g_autoptr(SampleLog) log = sample_log_collect(session, &request, output, error);
    if (!log)
        return false;
    const struct export_options *own = session->options->own;
    g_auto(Slices) slices = {0};
    slices_init(&slices, log, own->clock);
    g_autoptr(GHashTable) names = json_strings_new();
    struct timeline timeline = {.slices = &slices, .output = output, .names = names};
    output_printf(output,
                  "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"clock\":\"%s\","
                  "\"origin_seconds\":%" PRId64 "},\"traceEvents\":[\n",
                  slices.counts_instructions ? "instructions" : "time",
                  slices.origin / NANOSECONDS_PER_SECOND);
    output_printf(output,
                  "{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"process_name\","
                  "\"args\":{\"name\":\"" SLICES_MADE_UP_PROCESS "\"}}",
                  SLICES_FIRST_MADE_UP_ID, SLICES_FIRST_MADE_UP_ID);
    for (int32_t i = 0; i < row_table_count(&log->threads); i++)
        write_thread(&timeline, i);
    if (!spool_file_check(&log->file, error))
        return false;
    output_text(output, "\n]}\n");
    return true;
}
