/*
 * Every call, in Chrome's trace event format. A call is a pair of events, since a start and a
 * length would be rounded apart and cease to nest. Calls have no "args": speedscope makes those
 * part of the name.
 */
#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/export/call_order.h"
#include "client/export/formats.h"
#include "proto/time_units.h"
#include "proto/wire.h"

enum {
    /*
     * Made-up IDs are for idle tasks, trace with no thread, and reused IDs. They start above any
     * that Linux gives out.
     */
    FIRST_MADE_UP_ID = 1 << 30,
    NUDGE_PICOSECONDS = 2,
    MAX_NUDGE_PICOSECONDS = 498,
    PERFETTO_MAX_DEPTH = 512,
};

/* Times are written relative to a whole hour, so that a double still holds their picoseconds. */
#define NANOSECONDS_PER_HOUR INT64_C(3600000000000)

struct timeline {
    const struct sample_log *log;
    struct output *output;
    bool counts_instructions;
    int64_t origin;
    GPtrArray *names; /* JSON, by function */

    /* Of the thread that is being written. */
    char ids[64];
    int64_t open_calls;
    int64_t now;
    int64_t written_time;
    char written_phase;
    int nudge;
    char *gap_name; /* JSON; NULL unless trace has stopped */
    bool gap_is_loss;
    bool gap_is_drawn;
};

static char *json_of(const char *text)
{
    g_autoptr(json_t) string = wire_text(text);
    return json_dumps(string, JSON_ENCODE_ANY);
}

static GPtrArray *name_functions(const struct sample_log *log)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(free);
    for (int32_t i = 0; i < row_table_count(&log->functions); i++) {
        const struct logged_function *function = row_table_at(&log->functions, i);
        g_autofree char *unnamed = profile_name_for_unnamed(function->dso, function->start);
        g_ptr_array_add(names, json_of(function->sym ?: unnamed));
    }
    return names;
}

static void write_three_digits(struct output *output, int value)
{
    char digits[] = {(char)('0' + value / 100), (char)('0' + value / 10 % 10),
                     (char)('0' + value % 10)};
    output_bytes(output, digits, sizeof digits);
}

/*
 * If a begin event and an end event have the same time, speedscope guesses their order, often
 * wrongly. So within one nanosecond, each change from begin to end or back adds two picoseconds.
 */
static void write_time(struct timeline *timeline, char phase)
{
    if (timeline->now != timeline->written_time)
        timeline->nudge = 0;
    else if (phase != timeline->written_phase && timeline->nudge < MAX_NUDGE_PICOSECONDS)
        timeline->nudge += NUDGE_PICOSECONDS;
    timeline->written_time = timeline->now;
    timeline->written_phase = phase;
    int64_t nanoseconds = timeline->now - timeline->origin;
    output_decimal(timeline->output, nanoseconds / 1000);
    output_text(timeline->output, ".");
    write_three_digits(timeline->output, (int)(nanoseconds % 1000));
    if (timeline->nudge > 0)
        write_three_digits(timeline->output, timeline->nudge);
}

/* Leaves the JSON object open, for the caller to add members and close. */
static void start_event(struct timeline *timeline, char phase, const char *name)
{
    struct output *output = timeline->output;
    output_text(output, phase == 'B' ? ",\n{\"ph\":\"B\"," : ",\n{\"ph\":\"E\",");
    output_text(output, timeline->ids);
    output_text(output, ",\"ts\":");
    write_time(timeline, phase);
    output_text(output, ",\"name\":");
    output_json_text(output, name, strlen(name));
}

static void write_call(struct timeline *timeline, const struct call_order_step *step)
{
    static const char *const timings[2][2] = {{"interpolated", "exit_measured"},
                                              {"entry_measured", "measured"}};
    const struct logged_sample *record = &step->record;
    struct output *output = timeline->output;
    start_event(timeline, step->enters ? 'B' : 'E', timeline->names->pdata[record->function]);
    int64_t depth = step->enters ? timeline->open_calls++ : --timeline->open_calls;
    /*
     * Perfetto drops a call that is this deep. Its end would then close an outer call of the same
     * name, unless their categories differ.
     */
    bool is_deep = depth >= PERFETTO_MAX_DEPTH;
    if (!step->enters && !is_deep) {
        output_text(output, "}");
        return;
    }
    output_text(output, ",\"cat\":\"");
    output_text(output, timeline->counts_instructions
                            ? "counted"
                            : timings[record->call.entry_measured][record->call.exit_measured]);
    output_text(output, is_deep ? ",deep" : "");
    output_text(output, record->call.jumped ? ",jump" : "");
    output_text(output, record->call.call_seen ? "" : ",no_call");
    output_text(output, record->call.return_seen ? "\"}" : ",no_return\"}");
}

/*
 * Advances the clock, and draws a gap over that time if trace has stopped. A gap that takes no time
 * is drawn when it ends.
 */
static void advance(struct timeline *timeline, int64_t time, bool ends_gap)
{
    time = MAX(time, timeline->now);
    if (timeline->gap_name && (time > timeline->now || (ends_gap && !timeline->gap_is_drawn))) {
        start_event(timeline, 'B', timeline->gap_name);
        output_text(timeline->output,
                    timeline->gap_is_loss ? ",\"cat\":\"gap,lost\"}" : ",\"cat\":\"gap\"}");
        timeline->now = time;
        start_event(timeline, 'E', timeline->gap_name);
        output_text(timeline->output, "}");
        timeline->gap_is_drawn = true;
    }
    timeline->now = time;
    if (ends_gap)
        g_clear_pointer(&timeline->gap_name, free);
}

static int64_t time_of(const struct timeline *timeline, const struct call_order_step *step)
{
    const struct logged_sample *record = &step->record;
    if (!timeline->counts_instructions)
        return CLAMP(step->time, timeline->log->time_from, timeline->log->time_to);
    if (record->kind != LOGGED_CALL)
        return timeline->now;
    return record->call.first_instruction + (step->enters ? 0 : record->call.instructions);
}

static void write_step(struct timeline *timeline, const struct call_order_step *step)
{
    const struct logged_sample *record = &step->record;
    int64_t time = time_of(timeline, step);
    /* No instruction is counted in a gap. */
    if (timeline->counts_instructions)
        advance(timeline, timeline->now, true);
    if (record->kind == LOGGED_CALL) {
        advance(timeline, time, step->enters || record->call.return_seen);
        write_call(timeline, step);
    } else if (record->kind == LOGGED_GAP) {
        advance(timeline, time, true);
        g_autofree char *name = g_strdup_printf(
            "[%s: %s]", record->gap.lost ? "lost" : "not traced", record->gap.reason);
        timeline->gap_name = json_of(name);
        timeline->gap_is_loss = record->gap.lost;
        timeline->gap_is_drawn = false;
    } else if (record->branch.flags & BRANCH_TRACE_BEGIN) {
        advance(timeline, time, true);
    }
}

static void write_label(struct timeline *timeline, const char *kind, const char *label)
{
    char *json = json_of(label);
    output_printf(timeline->output,
                  ",\n{\"ph\":\"M\",%s,\"name\":\"%s\",\"args\":{\"name\":", timeline->ids, kind);
    output_json_text(timeline->output, json, strlen(json));
    output_text(timeline->output, "}}");
    free(json);
}

static void write_thread(struct timeline *timeline, int32_t index)
{
    struct logged_thread *thread = row_table_at(&timeline->log->threads, index);
    bool is_reused = index > 0 && thread[-1].pid == thread->pid && thread[-1].tid == thread->tid;
    int64_t tid = thread->tid > 0 && !is_reused ? thread->tid : FIRST_MADE_UP_ID + 1 + index;
    int64_t pid = thread->pid > 0 ? thread->pid : MIN(tid, FIRST_MADE_UP_ID);
    g_snprintf(timeline->ids, sizeof timeline->ids, "\"pid\":%" PRId64 ",\"tid\":%" PRId64, pid,
               tid);
    g_autoptr(GString) label = g_string_new(thread->comm ?: "[unknown]");
    if (thread->cpu >= 0)
        g_string_append_printf(label, " on CPU %" PRId64, thread->cpu);
    if (pid == tid)
        write_label(timeline, "process_name", label->str);
    write_label(timeline, "thread_name", label->str);

    timeline->now = timeline->origin;
    timeline->written_time = -1;
    g_auto(CallOrder) order = {0};
    call_order_init(&order, thread);
    for (struct call_order_step step; !timeline->output->failure && call_order_next(&order, &step);)
        write_step(timeline, &step);
    advance(timeline, timeline->now, true);
}

bool export_timeline(struct session *session, struct output *output, GError **error)
{
    struct sample_log_request request = {.what = "--format timeline"};
    g_autoptr(SampleLog) log = sample_log_collect(session, &request, output, error);
    if (!log)
        return false;
    const struct export_options *own = session->options->own;
    g_autoptr(GPtrArray) names = name_functions(log);
    struct timeline timeline = {
        .log = log,
        .output = output,
        .counts_instructions =
            own->clock ? g_str_equal(own->clock, "instructions") : !sample_log_is_timed(log),
        .names = names,
    };
    if (!timeline.counts_instructions && log->earliest < INT64_MAX)
        timeline.origin = log->earliest - log->earliest % NANOSECONDS_PER_HOUR;
    if (!own->clock && timeline.counts_instructions && log->calls > 0)
        terminal_say("the trace has no times of its own, so the timeline shows each thread's "
                     "instructions as nanoseconds");
    output_printf(output,
                  "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"clock\":\"%s\","
                  "\"origin_seconds\":%" PRId64 "},\"traceEvents\":[\n",
                  timeline.counts_instructions ? "instructions" : "time",
                  timeline.origin / NANOSECONDS_PER_SECOND);
    output_printf(output,
                  "{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"process_name\","
                  "\"args\":{\"name\":\"CPUs\"}}",
                  FIRST_MADE_UP_ID, FIRST_MADE_UP_ID);
    for (int32_t i = 0; i < row_table_count(&log->threads); i++)
        write_thread(&timeline, i);
    if (!spool_file_check(&log->file, error))
        return false;
    output_text(output, "\n]}\n");
    return true;
}
