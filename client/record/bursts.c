#include "client/record/bursts.h"

#include "client/record/pacer.h"
#include "client/record/perf_command.h"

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
    struct recorder *recorder;
    struct pacer pacer;
    bool is_sampling;
    bool has_warned_of_budget;
};

static bool account(struct bursts *bursts)
{
    struct recorder *recorder = bursts->recorder;
    if (!recorder_account(recorder))
        return false;
    if (recorder->began == 0)
        bursts->pacer = pacer_start(recorder->setup.budget, recorder->setup.shared_buffer_bytes,
                                    recorder->counted_at, recorder->cpu_time);
    pacer_account(&bursts->pacer, recorder->counted_at, recorder->cpu_time);
    return true;
}

/* The first start turns on every event. */
static bool start_tracing(struct bursts *bursts)
{
    struct recorder *recorder = bursts->recorder;
    if (recorder->began > 0 && !bursts->is_sampling &&
        !perf_control_command(&recorder->control, "enable " STACKS_EVENT))
        return false;
    bursts->is_sampling = true;
    return recorder_start_tracing(recorder);
}

static void warn_if_starved(struct bursts *bursts, int64_t since)
{
    if (bursts->has_warned_of_budget || g_get_monotonic_time() - since < STARVED_US)
        return;
    bursts->has_warned_of_budget = true;
    input_warn(bursts->recorder->input.options,
               "nothing has been traced for a minute, as the budget is spent: raise --budget, or "
               "trace fewer CPUs");
}

static bool wait_for_budget(struct bursts *bursts)
{
    struct perf_control *control = &bursts->recorder->control;
    int64_t since = g_get_monotonic_time();
    for (int64_t wait = 0;
         !control->is_asked_to_end && (wait = pacer_wait(&bursts->pacer)) > SHORT_WAIT_US;) {
        if ((bursts->recorder->is_tracing && !recorder_stop_tracing(bursts->recorder)) ||
            (bursts->is_sampling && !perf_control_command(control, "disable " STACKS_EVENT)))
            return false;
        bursts->is_sampling = false;
        /* Vary the wait, so that bursts do not fall into step with a program's own timers. */
        int64_t until = bursts->recorder->counted_at +
                        MIN(wait + g_random_int_range(0, (int32_t)MIN(wait, PACER_PERIOD) / 8 + 1),
                            PACER_PERIOD);
        if (!perf_control_send(control) || !perf_control_wait(control, until, UINT64_MAX, true) ||
            !recorder_catch_up(bursts->recorder) || !account(bursts))
            return false;
        warn_if_starved(bursts, since);
    }
    return !control->is_asked_to_end;
}

/*
 * Each stop loses the running threads' stacks. So after a full-length burst, tracing stays on
 * unless the hardware may still hold trace from before the previous catch-up.
 */
static bool end_burst(struct bursts *bursts, struct burst planned, bool is_cut)
{
    int64_t overdue = bursts->recorder->caught_up_to;
    if (planned.length < PACER_PERIOD || is_cut)
        return recorder_stop_tracing(bursts->recorder);
    return recorder_catch_up(bursts->recorder) &&
           (!perf_pipe_awaits_trace(bursts->recorder->control.pipe, overdue) ||
            recorder_stop_tracing(bursts->recorder));
}

static bool run_burst(struct bursts *bursts)
{
    struct perf_control *control = &bursts->recorder->control;
    struct perf_recording *recording = perf_pipe_recording(control->pipe);
    struct burst planned = pacer_begin_burst(&bursts->pacer);
    int64_t traced = bursts->recorder->traced;
    uint64_t kept = perf_records_kept_bytes(recording->records);
    perf_recording_take_buffer_use(recording); /* only this burst is to count */
    if (!start_tracing(bursts))
        return false;
    int64_t until = bursts->recorder->counted_at + planned.length;
    bool sends = bursts->recorder->setup.budget == 0 || planned.length >= SHORT_BURST_US;
    if ((sends && !perf_control_send(control)) ||
        !perf_control_wait(control, until, planned.bytes, sends) || control->is_asked_to_end ||
        !end_burst(bursts, planned, g_get_monotonic_time() < until))
        return false;
    recorder_count_traced_time(bursts->recorder);
    struct burst done = {bursts->recorder->traced - traced,
                         perf_records_kept_bytes(recording->records) - kept};
    struct perf_buffer_use use = perf_recording_take_buffer_use(recording);
    pacer_end_burst(&bursts->pacer, done, use.most_bytes, use.has_wrapped);
    /* With no budget, sending waits for the next burst, so that tracing restarts at once. */
    return sends || perf_control_send(control);
}

/* The newest trace is still in the hardware, or in perf's buffers, until tracing stops. */
static bool serve_queries(struct recorder *recorder)
{
    if (!recorder_poll(recorder))
        return false;
    return !recorder_is_awaited(recorder) ||
           ((!recorder->is_tracing || recorder_stop_tracing(recorder)) &&
            perf_control_send(&recorder->control) && recorder_answer(recorder));
}

void bursts_run(struct recorder *recorder)
{
    struct bursts bursts = {.recorder = recorder};
    while (serve_queries(recorder) && account(&bursts) && wait_for_budget(&bursts) &&
           run_burst(&bursts))
        continue;
}
