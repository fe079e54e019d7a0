#include "client/record/snapshots.h"

enum {
    POLL_US = 100 * 1000,
    PERIOD_US = 2 * G_USEC_PER_SEC,
    /* A period also ends at this many AUX records. Two periods' records must fit the queue. */
    PERIOD_RECORDS = 1 << 13,
    FEW_BYTES = 64 << 10,
};

static struct perf_waiting_trace count_trace_after(const struct recorder *recorder,
                                                   int64_t position)
{
    return perf_aux_queue_count_after(perf_pipe_recording(recorder->control.pipe)->aux, position);
}

static bool is_period_over(const struct recorder *recorder, int64_t began)
{
    return recorder_is_awaited(recorder) || g_get_monotonic_time() - began >= PERIOD_US ||
           count_trace_after(recorder, recorder->stopped_by).records >= PERIOD_RECORDS;
}

static bool run_period(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    int64_t began = g_get_monotonic_time();
    do {
        if (!perf_control_wait(control, g_get_monotonic_time() + POLL_US, UINT64_MAX, true) ||
            control->is_asked_to_end || !recorder_catch_up(recorder) ||
            !recorder_account(recorder) || !recorder_poll(recorder))
            return false;
    } while (!is_period_over(recorder, began));
    return true;
}

static bool end_period(struct recorder *recorder)
{
    int64_t previous_stop = recorder->stopped_by;
    if (!recorder_stop_tracing(recorder))
        return false;
    if (recorder_is_awaited(recorder) ||
        count_trace_after(recorder, previous_stop).bytes <= FEW_BYTES)
        return recorder_take_snapshot(recorder) && recorder_answer(recorder);
    perf_pipe_note_no_snapshot(recorder->control.pipe, recorder->stopped_by, previous_stop);
    return recorder_start_tracing(recorder);
}

void snapshots_run(struct recorder *recorder)
{
    /* The daemon has a query wait only for an agent that has polled. */
    bool goes_on = recorder_poll(recorder) && recorder_start_tracing(recorder);
    while (goes_on)
        goes_on = run_period(recorder) && end_period(recorder);
}
