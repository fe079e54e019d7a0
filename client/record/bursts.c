#include "client/record/bursts.h"

#include "client/input/perf/header.h"
#include "client/record/missed_exits.h"
#include "client/record/pacer.h"
#include "client/record/perf_command.h"
#include "client/record/perf_control.h"
#include "proto/time_units.h"

enum {
    /*
     * Nothing is sent during a burst that is shorter than this, as sending would make it overrun.
     */
    SHORT_BURST_US = 100 * 1000,
    /* Tracing is not turned off for a wait that is this short. */
    SHORT_WAIT_US = 1000,
    STARVED_US = 60 * G_USEC_PER_SEC,
};

struct bursts {
    struct input input;
    struct bursts_setup setup;
    struct perf_control control;
    struct pacer pacer;
    struct missed_exits *missed_exits; /* or NULL */
    bool is_tracing;
    bool is_sampling;
    int64_t began;  /* when the first burst began; 0 before that */
    int64_t traced; /* how long tracing has been on, up to `counted_at` */
    int64_t counted_at;
    int64_t caught_up_to; /* the latest position when we last caught up with perf */
    bool has_warned_of_budget;
};

/* Brings `traced` up to date, and returns how much that added. */
static int64_t count_traced_time(struct bursts *bursts)
{
    int64_t now = g_get_monotonic_time();
    int64_t added = bursts->is_tracing ? now - bursts->counted_at : 0;
    bursts->traced += added;
    bursts->counted_at = now;
    return added;
}

static bool report_time(struct bursts *bursts, int64_t *cpu_time, GError **error)
{
    count_traced_time(bursts);
    int64_t elapsed = bursts->began > 0 ? bursts->counted_at - bursts->began : 0;
    struct feed *feed = bursts->control.feed;
    return feed_check(feed,
                      auxtrace_set_traced_time(feed->agent,
                                               bursts->traced * NANOSECONDS_PER_MICROSECOND,
                                               elapsed * NANOSECONDS_PER_MICROSECOND, cpu_time),
                      error);
}

static bool account(struct bursts *bursts)
{
    struct perf_control *control = &bursts->control;
    int64_t cpu_time = 0;
    control->has_ended = control->has_ended || !report_time(bursts, &cpu_time, &control->error);
    if (control->has_ended)
        return false;
    struct perf_recording *recording = perf_pipe_recording(control->pipe);
    if (bursts->missed_exits)
        missed_exits_report(bursts->missed_exits, recording->sideband,
                            recording->positions.latest + 1);
    if (bursts->began == 0)
        bursts->pacer = pacer_start(bursts->setup.budget, bursts->setup.shared_buffer_bytes,
                                    bursts->counted_at, cpu_time / NANOSECONDS_PER_MICROSECOND);
    pacer_account(&bursts->pacer, bursts->counted_at, cpu_time / NANOSECONDS_PER_MICROSECOND);
    return true;
}

/* perf reads its buffers only when one fills or after a command, so a ping makes it read them. */
static bool catch_up(struct bursts *bursts)
{
    struct perf_control *control = &bursts->control;
    int64_t position = perf_control_position_now(control);
    if (!perf_control_command(control, "ping") || !perf_control_catch_up(control))
        return false;
    perf_pipe_note_complete(control->pipe, position);
    bursts->caught_up_to = perf_pipe_recording(control->pipe)->positions.latest;
    return perf_control_send(control);
}

static bool start_tracing(struct bursts *bursts)
{
    struct perf_control *control = &bursts->control;
    if (bursts->is_tracing)
        return true;
    /*
     * The first "enable" names no event, because with -p it must also start the sideband's event,
     * which has no name.
     */
    bool is_first = bursts->began == 0;
    if (!is_first && !bursts->is_sampling && !perf_control_command(control, "enable " STACKS_EVENT))
        return false;
    int64_t asked = g_get_monotonic_time();
    if (!perf_control_command(control, is_first ? "enable" : "enable " TRACE_EVENT))
        return false;
    /* perf turns the CPUs on one by one, so on average they start half way through. */
    bursts->counted_at = (asked + g_get_monotonic_time()) / 2;
    bursts->began = bursts->began ?: bursts->counted_at;
    bursts->is_tracing = bursts->is_sampling = true;
    child_release(control->child);
    return true;
}

/* Stopping is what drains the hardware. A plain "disable" would stop the sideband as well. */
static bool stop_tracing(struct bursts *bursts)
{
    struct perf_control *control = &bursts->control;
    int64_t position = perf_control_position_now(control);
    count_traced_time(bursts);
    if (!perf_control_command(control, "disable " TRACE_EVENT))
        return false;
    int64_t stopping = count_traced_time(bursts);
    bursts->traced -= stopping / 2;
    bursts->is_tracing = false;
    if (!perf_control_catch_up(control))
        return false;
    perf_pipe_note_stop(control->pipe, position);
    bursts->caught_up_to = perf_pipe_recording(control->pipe)->positions.latest;
    return true;
}

static void warn_if_starved(struct bursts *bursts, int64_t since)
{
    if (bursts->has_warned_of_budget || g_get_monotonic_time() - since < STARVED_US)
        return;
    bursts->has_warned_of_budget = true;
    input_warn(bursts->input.options,
               "nothing has been traced for a minute, as the budget is spent: raise --budget, or "
               "trace fewer CPUs");
}

static bool wait_for_budget(struct bursts *bursts)
{
    struct perf_control *control = &bursts->control;
    int64_t since = g_get_monotonic_time();
    for (int64_t wait = 0;
         !control->is_asked_to_end && (wait = pacer_wait(&bursts->pacer)) > SHORT_WAIT_US;) {
        if ((bursts->is_tracing && !stop_tracing(bursts)) ||
            (bursts->is_sampling && !perf_control_command(control, "disable " STACKS_EVENT)))
            return false;
        bursts->is_sampling = false;
        /* Vary the wait, so that bursts do not fall into step with a program's own timers. */
        int64_t until = bursts->counted_at +
                        MIN(wait + g_random_int_range(0, (int32_t)MIN(wait, PACER_PERIOD) / 8 + 1),
                            PACER_PERIOD);
        if (!perf_control_send(control) || !perf_control_wait(control, until, UINT64_MAX, true) ||
            !catch_up(bursts) || !account(bursts))
            return false;
        warn_if_starved(bursts, since);
    }
    return !control->is_asked_to_end;
}

/*
 * Each stop loses the running threads' stacks. So after a full-length burst, tracing stays on
 * unless the hardware may still hold trace from before the previous catch_up().
 */
static bool end_burst(struct bursts *bursts, struct burst planned, bool is_cut)
{
    int64_t overdue = bursts->caught_up_to;
    if (planned.length < PACER_PERIOD || is_cut)
        return stop_tracing(bursts);
    return catch_up(bursts) &&
           (!perf_pipe_awaits_trace(bursts->control.pipe, overdue) || stop_tracing(bursts));
}

static bool run_burst(struct bursts *bursts)
{
    struct perf_control *control = &bursts->control;
    struct perf_recording *recording = perf_pipe_recording(control->pipe);
    struct burst planned = pacer_begin_burst(&bursts->pacer);
    int64_t traced = bursts->traced;
    uint64_t kept = perf_records_kept_bytes(recording->records);
    perf_recording_take_buffer_use(recording); /* only this burst is to count */
    if (!start_tracing(bursts))
        return false;
    int64_t until = bursts->counted_at + planned.length;
    bool sends = bursts->setup.budget == 0 || planned.length >= SHORT_BURST_US;
    if ((sends && !perf_control_send(control)) ||
        !perf_control_wait(control, until, planned.bytes, sends) || control->is_asked_to_end ||
        !end_burst(bursts, planned, g_get_monotonic_time() < until))
        return false;
    count_traced_time(bursts);
    struct burst done = {bursts->traced - traced,
                         perf_records_kept_bytes(recording->records) - kept};
    struct perf_buffer_use use = perf_recording_take_buffer_use(recording);
    pacer_end_burst(&bursts->pacer, done, use.most_bytes, use.has_wrapped);
    /* With no budget, sending waits for the next burst, so that tracing restarts at once. */
    return sends || perf_control_send(control);
}

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct bursts *bursts = (struct bursts *)input;
    struct perf_control *control = &bursts->control;
    control->feed = feed;
    perf_control_begin(control);
    perf_pipe_begin(control->pipe, feed);
    /* Send the code of the running programs first, so that this does not delay the first burst. */
    bool goes_on = catch_up(bursts);
    /* Tracing is off already, but this shows whether perf knows the event by its name. */
    goes_on = goes_on && perf_control_command(control, "disable " TRACE_EVENT);
    while (goes_on)
        goes_on = account(bursts) && wait_for_budget(bursts) && run_burst(bursts);
    *bursts->setup.was_asked_to_end = control->is_asked_to_end;
    /* perf 6.1 does not always drain the hardware as it ends. */
    if (bursts->is_tracing)
        stop_tracing(bursts);
    perf_control_end(control);
    bool is_pushed = !control->error && report_time(bursts, &(int64_t){0}, error) &&
                     perf_pipe_finish(control->pipe, error);
    if (control->error)
        g_propagate_error(error, g_steal_pointer(&control->error));
    perf_pipe_end(control->pipe);
    return is_pushed;
}

static void destroy(struct input *input)
{
    struct bursts *bursts = (struct bursts *)input;
    missed_exits_free(bursts->missed_exits);
    perf_pipe_free(bursts->control.pipe);
    g_free(bursts);
}

struct input *bursts_open(const struct bursts_setup *setup, const struct input_options *options,
                          GError **error)
{
    struct pipe_reader *reader = pipe_reader_new(setup->perf->output, "perf's output");
    reader->wait = perf_process_await_output;
    reader->user_data = setup->perf;
    if (!perf_header_is_pipe(pipe_reader_peek(reader, PERF_PIPE_HEADER_BYTES))) {
        file_refuse(reader->name, error, "it is not a recording");
        pipe_reader_free(reader);
        return NULL;
    }
    struct perf_pipe *pipe = perf_pipe_open(reader, options, true, error);
    if (!pipe)
        return NULL;
    perf_pipe_recording(pipe)->setup.units->has_foreign_tids |= setup->has_foreign_tids;
    struct bursts *bursts = g_new(struct bursts, 1);
    *bursts = (struct bursts){
        .input = perf_pipe_describe(pipe),
        .setup = *setup,
        .control = {setup->perf, pipe, reader, setup->child},
    };
    bursts->input.push = push;
    bursts->input.destroy = destroy;
    if (setup->misses_other_cpus) {
        bursts->missed_exits = missed_exits_new();
        perf_recording_observe_marks(perf_pipe_recording(pipe), missed_exits_observe,
                                     bursts->missed_exits);
    }
    return &bursts->input;
}
