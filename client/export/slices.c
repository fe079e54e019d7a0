#include "client/export/slices.h"

#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/export/call_order.h"

#define NANOSECONDS_PER_HOUR INT64_C(3600000000000)

struct walk {
    const struct slices *slices;
    void (*draw)(const struct slice_edge *edge, void *user_data);
    void *user_data;
    struct call_order order;
    int64_t open_calls;
    int64_t now;
    const char *gap_name; /* NULL unless trace has stopped */
    enum slice_kind gap_kind;
    bool gap_is_drawn;
    int64_t wait_start; /* of the last wait, which is drawn as the clock passes it */
    int64_t wait_end;
};

const char *slice_kind_text(enum slice_kind kind)
{
    static const char *const texts[SLICE_KIND_COUNT] = {
        [SLICE_INTERPOLATED] = "interpolated",
        [SLICE_ENTRY_MEASURED] = "entry_measured",
        [SLICE_EXIT_MEASURED] = "exit_measured",
        [SLICE_MEASURED] = "measured",
        [SLICE_COUNTED] = "counted",
        [SLICE_PAUSE] = "gap",
        [SLICE_LOSS] = "gap,lost",
        [SLICE_WAIT] = "wait",
    };
    return texts[kind];
}

const char *slice_marks_text(unsigned marks)
{
    static const char *const texts[SLICE_MARK_SETS] = {
        "",           ",jump",           ",no_call",           ",jump,no_call",
        ",no_return", ",jump,no_return", ",no_call,no_return", ",jump,no_call,no_return",
    };
    return texts[marks];
}

void slices_init(struct slices *slices, const struct sample_log *log, const char *clock)
{
    *slices = (struct slices){
        .log = log,
        .names = sample_log_name_functions(log),
        .counts_instructions = clock ? g_str_equal(clock, "instructions") : !log->is_timed,
    };
    if (!slices->counts_instructions && log->earliest < INT64_MAX)
        slices->origin = log->earliest - log->earliest % NANOSECONDS_PER_HOUR;
    if (!clock && slices->counts_instructions && log->calls > 0)
        terminal_say("the trace has no times of its own, so the timeline shows each thread's "
                     "instructions as nanoseconds");
}

void slices_clear(struct slices *slices)
{
    g_clear_pointer(&slices->names, g_ptr_array_unref);
}

struct slice_track slices_track(const struct slices *slices, int32_t thread)
{
    const struct logged_thread *own = row_table_at(&slices->log->threads, thread);
    bool is_reused = thread > 0 && own[-1].pid == own->pid && own[-1].tid == own->tid;
    int64_t tid = own->tid > 0 && !is_reused ? own->tid : SLICES_FIRST_MADE_UP_ID + 1 + thread;
    const char *comm = own->comm ?: "[unknown]";
    return (struct slice_track){
        .pid = own->pid > 0 ? own->pid : MIN(tid, SLICES_FIRST_MADE_UP_ID),
        .tid = tid,
        .name =
            own->cpu >= 0 ? g_strdup_printf("%s on CPU %" PRId64, comm, own->cpu) : g_strdup(comm),
    };
}

static void draw_edge(const struct walk *walk, bool begins, int64_t time, const char *name,
                      enum slice_kind kind)
{
    walk->draw(&(struct slice_edge){begins, time, name, kind, .depth = walk->open_calls},
               walk->user_data);
}

static void draw_call(struct walk *walk, const struct call_order_step *step)
{
    static const enum slice_kind timings[2][2] = {{SLICE_INTERPOLATED, SLICE_EXIT_MEASURED},
                                                  {SLICE_ENTRY_MEASURED, SLICE_MEASURED}};
    const struct logged_sample *record = &step->record;
    struct slice_edge edge = {
        .begins = step->enters,
        .time = walk->now,
        .name = walk->slices->names->pdata[record->function],
        .kind = walk->slices->counts_instructions
                    ? SLICE_COUNTED
                    : timings[record->call.entry_measured][record->call.exit_measured],
        .marks = (record->call.jumped ? SLICE_JUMP : 0) |
                 (record->call.call_seen ? 0 : SLICE_NO_CALL) |
                 (record->call.return_seen ? 0 : SLICE_NO_RETURN),
        .depth = step->enters ? walk->open_calls++ : --walk->open_calls,
    };
    walk->draw(&edge, walk->user_data);
}

/*
 * Advances the clock, and draws a gap over that time if trace has stopped. A gap that takes no time
 * is drawn when it ends. A wait goes inside the gap.
 */
static void advance(struct walk *walk, int64_t time, bool ends_gap)
{
    time = MAX(time, walk->now);
    bool has_gap = walk->gap_name && (time > walk->now || (ends_gap && !walk->gap_is_drawn));
    if (has_gap)
        draw_edge(walk, true, walk->now, walk->gap_name, walk->gap_kind);
    int64_t wait_start = MAX(walk->wait_start, walk->now);
    int64_t wait_end = MIN(walk->wait_end, time);
    if (wait_start < wait_end) {
        draw_edge(walk, true, wait_start, SAMPLE_LOG_WAIT_NAME, SLICE_WAIT);
        draw_edge(walk, false, wait_end, SAMPLE_LOG_WAIT_NAME, SLICE_WAIT);
    }
    if (has_gap)
        draw_edge(walk, false, time, walk->gap_name, walk->gap_kind);
    walk->gap_is_drawn |= has_gap;
    walk->now = time;
    if (ends_gap)
        walk->gap_name = NULL;
}

static int64_t within_span(const struct walk *walk, int64_t time)
{
    return CLAMP(time, walk->slices->log->time_from, walk->slices->log->time_to);
}

static int64_t time_of(const struct walk *walk, const struct call_order_step *step)
{
    const struct logged_sample *record = &step->record;
    if (!walk->slices->counts_instructions)
        return within_span(walk, step->time);
    if (record->kind != LOGGED_CALL)
        return walk->now;
    return record->call.first_instruction + (step->enters ? 0 : record->call.instructions);
}

static void begin_gap(struct walk *walk, const struct logged_sample *record)
{
    g_autofree char *name = sample_log_name_gap(record);
    walk->gap_name = g_intern_string(name);
    walk->gap_kind = record->gap.lost ? SLICE_LOSS : SLICE_PAUSE;
    walk->gap_is_drawn = false;
    /* Where a filter hides the end of a gap, the gap does not last to the next slice. */
    if (walk->slices->log->is_of_some_code && call_order_end_of_gap(&walk->order) < 0)
        advance(walk, walk->now, true);
}

static void take_step(struct walk *walk, const struct call_order_step *step)
{
    const struct logged_sample *record = &step->record;
    int64_t time = time_of(walk, step);
    /* No instruction is counted in a gap. */
    if (walk->slices->counts_instructions)
        advance(walk, walk->now, true);
    if (record->kind == LOGGED_CALL) {
        advance(walk, time, step->enters || record->call.return_seen);
        draw_call(walk, step);
    } else if (record->kind == LOGGED_GAP) {
        advance(walk, time, true);
        begin_gap(walk, record);
    } else if (record->kind == LOGGED_WAIT) {
        advance(walk, walk->wait_end, false);
        walk->wait_start =
            walk->slices->counts_instructions ? time : within_span(walk, record->wait.entry_time);
        walk->wait_end = time;
    } else if (record->branch.flags & BRANCH_TRACE_BEGIN) {
        advance(walk, time, true);
    }
}

void slices_walk(const struct slices *slices, int32_t thread, const struct output *output,
                 void (*draw)(const struct slice_edge *edge, void *user_data), void *user_data)
{
    struct walk walk = {slices, draw, user_data, .now = slices->origin};
    call_order_init(&walk.order, row_table_at(&slices->log->threads, thread));

    for (struct call_order_step step; !output->failure && call_order_next(&walk.order, &step);)
        take_step(&walk, &step);
    advance(&walk, walk.wait_end, true);
    call_order_clear(&walk.order);
}
