#include "client/record/recorder.h"

#include "client/input/perf/header.h"
#include "client/record/perf_command.h"
#include "proto/time_units.h"

int64_t recorder_count_traced_time(struct recorder *recorder)
{
    int64_t now = g_get_monotonic_time();
    int64_t added = recorder->is_tracing ? now - recorder->counted_at : 0;
    recorder->traced += added;
    recorder->counted_at = now;
    return added;
}

static bool report_time(struct recorder *recorder, GError **error)
{
    recorder_count_traced_time(recorder);
    int64_t elapsed = recorder->began > 0 ? recorder->counted_at - recorder->began : 0;
    struct feed *feed = recorder->control.feed;
    int64_t cpu_time = 0;
    enum auxtrace_result result =
        auxtrace_set_traced_time(feed->agent, recorder->traced * NANOSECONDS_PER_MICROSECOND,
                                 elapsed * NANOSECONDS_PER_MICROSECOND, &cpu_time);
    recorder->cpu_time = cpu_time / NANOSECONDS_PER_MICROSECOND;
    return feed_check(feed, result, error);
}

bool recorder_account(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    control->has_ended = control->has_ended || !report_time(recorder, &control->error);
    if (control->has_ended)
        return false;
    struct perf_recording *recording = perf_pipe_recording(control->pipe);
    if (recorder->missed_exits)
        missed_exits_report(recorder->missed_exits, recording->sideband,
                            recording->positions.latest + 1);
    return true;
}

/* perf reads its buffers only when one fills or after a command, so a ping makes it read them. */
bool recorder_catch_up(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    int64_t position = perf_control_position_now(control);
    if (!perf_control_command(control, "ping") || !perf_control_catch_up(control))
        return false;
    perf_pipe_note_complete(control->pipe, position);
    recorder->caught_up_to = perf_pipe_recording(control->pipe)->positions.latest;
    return perf_control_send(control);
}

bool recorder_start_tracing(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    if (recorder->is_tracing)
        return true;
    /*
     * The first "enable" names no event, because with -p it must also start the sideband's event,
     * which has no name.
     */
    bool is_first = recorder->began == 0;
    int64_t asked = g_get_monotonic_time();
    if (!perf_control_command(control, is_first ? "enable" : "enable " TRACE_EVENT))
        return false;
    /* perf turns the CPUs on one by one, so on average they start half way through. */
    recorder->counted_at = (asked + g_get_monotonic_time()) / 2;
    recorder->began = recorder->began ?: recorder->counted_at;
    recorder->is_tracing = true;
    child_release(control->child);
    return true;
}

/* A plain "disable" would stop the sideband as well. */
bool recorder_stop_tracing(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    int64_t position = perf_control_position_now(control);
    recorder_count_traced_time(recorder);
    if (!perf_control_command(control, "disable " TRACE_EVENT))
        return false;
    int64_t stopping = recorder_count_traced_time(recorder);
    recorder->traced -= stopping / 2;
    recorder->is_tracing = false;
    if (!perf_control_catch_up(control))
        return false;
    recorder->stopped_by = perf_pipe_note_stop(control->pipe, position);
    recorder->caught_up_to = perf_pipe_recording(control->pipe)->positions.latest;
    return true;
}

/* perf answers first. It then copies its buffers, and turns tracing on even if it was off. */
bool recorder_take_snapshot(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    if (!perf_control_command(control, "snapshot") || !perf_control_catch_up(control))
        return false;
    recorder_count_traced_time(recorder);
    recorder->is_tracing = true;
    perf_pipe_note_snapshot(control->pipe, recorder->stopped_by);
    return perf_control_send(control);
}

bool recorder_poll(struct recorder *recorder)
{
    struct perf_control *control = &recorder->control;
    struct feed *feed = control->feed;
    if (control->has_ended || !feed->options->keeps_only)
        return !control->has_ended;
    enum auxtrace_result result = auxtrace_poll_snapshots(feed->agent, recorder->snapshots_taken,
                                                          &recorder->snapshots_wanted);
    control->has_ended = !feed_check(feed, result, &control->error);
    return !control->has_ended;
}

bool recorder_is_awaited(const struct recorder *recorder)
{
    return recorder->snapshots_wanted > recorder->snapshots_taken;
}

bool recorder_answer(struct recorder *recorder)
{
    recorder->snapshots_taken = recorder->snapshots_wanted;
    return recorder_poll(recorder);
}

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct recorder *recorder = (struct recorder *)input;
    struct perf_control *control = &recorder->control;
    control->feed = feed;
    perf_control_begin(control);
    perf_pipe_begin(control->pipe, feed);
    /* Send the code of the running programs first, so that this does not delay the first burst. */
    bool goes_on = recorder_catch_up(recorder);
    /* Tracing is off already, but this shows whether perf knows the event by its name. */
    goes_on = goes_on && perf_control_command(control, "disable " TRACE_EVENT);
    if (goes_on)
        recorder->setup.run(recorder);
    *recorder->setup.was_asked_to_end = control->is_asked_to_end;
    /* perf 6.1 does not always drain the hardware as it ends. */
    if (recorder->is_tracing)
        recorder_stop_tracing(recorder);
    perf_control_end(control);
    bool is_pushed =
        !control->error && report_time(recorder, error) && perf_pipe_finish(control->pipe, error);
    if (control->error)
        g_propagate_error(error, g_steal_pointer(&control->error));
    perf_pipe_end(control->pipe);
    return is_pushed;
}

static void destroy(struct input *input)
{
    struct recorder *recorder = (struct recorder *)input;
    missed_exits_free(recorder->missed_exits);
    perf_pipe_free(recorder->control.pipe);
    g_free(recorder);
}

struct input *recorder_open(const struct recorder_setup *setup, const struct input_options *options,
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
    struct recorder *recorder = g_new(struct recorder, 1);
    *recorder = (struct recorder){
        .input = perf_pipe_describe(pipe),
        .setup = *setup,
        .control = {setup->perf, pipe, reader, setup->child},
    };
    recorder->input.push = push;
    recorder->input.destroy = destroy;
    if (setup->misses_other_cpus) {
        recorder->missed_exits = missed_exits_new();
        perf_recording_observe_marks(perf_pipe_recording(pipe), missed_exits_observe,
                                     recorder->missed_exits);
    }
    return &recorder->input;
}
