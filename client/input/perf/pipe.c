#include "client/input/perf/pipe.h"

#include "client/input/perf/coverage.h"
#include "client/input/perf/header.h"
#include "client/input/perf/sender.h"
#include "client/input/perf/trace_watermark.h"

enum {
    /*
     * If the writer sends no FINISHED_ROUND, we end a round at these sizes to keep memory bounded.
     */
    MAX_ROUND_RECORDS = 1 << 19,
    MAX_ROUND_BYTES = 128 << 20,
    ROUND_BYTES_PER_UNIT = 8 << 20,
};

struct perf_pipe {
    struct pipe_reader *reader;
    struct perf_recording *recording;
    struct perf_buffer_groups *groups;
    struct perf_coverage *coverage;
    struct perf_trace_watermark *tracker;
    GArray *unit_marks; /* those that the tracker has yet to take */
    struct auxtrace_watermarks watermarks;
    int64_t oldest_in_hardware;
    int64_t records_before_round;
    uint64_t bytes_before_round;
    bool has_changed; /* there may be more to send than at the last try */
    bool has_warned_of_losses;
    bool has_warned_of_holding;
    struct feed *feed;
    struct perf_sender *sender;
};

static bool send_units(struct perf_pipe *pipe, enum perf_send_reason reason, GError **error)
{
    guint round = pipe->recording->positions.round;
    const guint waited_before[] = {[PERF_ROUND_ENDED] = round - 1,
                                   [PERF_PIPE_IS_QUIET] = round + 1,
                                   [PERF_PIPE_ENDED] = G_MAXUINT};
    struct perf_units *units = pipe->recording->setup.units;
    g_autoptr(GArray) declared = g_array_new(false, false, sizeof(struct auxtrace_unit));
    units->format->declare_units(units, waited_before[reason], declared);
    return perf_sender_send_units(pipe->sender, declared, error);
}

static bool send_trace(struct perf_pipe *pipe, enum perf_send_reason reason, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    bool has_cut = perf_aux_queue_cut_ready(recording->aux, reason);
    if ((has_cut || reason == PERF_PIPE_ENDED) && !send_units(pipe, reason, error))
        return false;
    const struct perf_aux_ranges *ranges = perf_aux_queue_ranges(recording->aux);
    if (perf_setup_has_timestamps(&recording->setup))
        perf_buffer_groups_learn(pipe->groups, ranges);
    for (guint i = 0; i < ranges->list->len; i++) {
        if (!perf_sender_send_range(pipe->sender, ranges, i, pipe->watermarks, error))
            return false;
    }
    return true;
}

static void discard_copies(struct perf_recording *recording)
{
    uint64_t first_needed = perf_aux_queue_forget_copies(recording->aux);
    perf_records_discard_before(recording->records,
                                MIN(first_needed, perf_records_kept_bytes(recording->records)));
}

/* A file gets its warnings at its end, but a pipe may go on for days. */
static void warn_early(struct perf_pipe *pipe)
{
    const struct perf_recording *recording = pipe->recording;
    if (perf_recording_has_losses(recording) && !pipe->has_warned_of_losses) {
        pipe->has_warned_of_losses = true;
        input_warn(recording->setup.options,
                   "%s: the kernel is dropping records: give perf larger buffers with -m",
                   pipe->reader->name);
    }
    if (perf_setup_holds_records_back(&recording->setup) && !pipe->has_warned_of_holding) {
        pipe->has_warned_of_holding = true;
        input_warn(recording->setup.options,
                   "%s: too much trace has come without its records, which perf inject keeps for "
                   "the end: have it write a file",
                   pipe->reader->name);
    }
}

static bool send_sideband(struct perf_pipe *pipe, int64_t switches_until, GError **error)
{
    perf_coverage_advance(pipe->coverage, pipe->recording->marks, switches_until, pipe->unit_marks);
    return perf_sender_send_sideband(pipe->sender, INT64_MAX, error);
}

bool perf_pipe_send_round(struct perf_pipe *pipe, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    if (!pipe->has_changed)
        return true;
    pipe->has_changed = false;
    warn_early(pipe);
    perf_aux_queue_describe_copies(recording->aux,
                                   recording->positions.round - MIN(recording->positions.round, 2));
    if (!send_sideband(pipe, recording->positions.complete, error))
        return false;
    pipe->watermarks.sideband = recording->positions.complete;
    if (!send_trace(pipe, PERF_ROUND_ENDED, error))
        return false;
    int64_t unsent = perf_aux_queue_earliest(recording->aux);
    int64_t limit = MIN(recording->positions.complete + 1, unsent);
    g_autoptr(GArray) cpus = g_array_new(false, false, sizeof(struct auxtrace_cpu_watermark));
    pipe->oldest_in_hardware =
        perf_trace_watermark_advance(pipe->tracker, pipe->unit_marks, limit, cpus);
    pipe->watermarks.trace =
        perf_setup_has_timestamps(&recording->setup) ? pipe->oldest_in_hardware : limit;
    discard_copies(recording);
    return feed_check(pipe->feed,
                      auxtrace_set_all_watermarks(pipe->feed->agent, pipe->watermarks,
                                                  (const void *)cpus->data, cpus->len),
                      error);
}

static bool send_rest(struct perf_pipe *pipe, enum perf_send_reason reason, GError **error)
{
    return send_sideband(pipe, pipe->recording->positions.latest, error) &&
           send_trace(pipe, reason, error) &&
           feed_check(pipe->feed, auxtrace_set_watermarks(pipe->feed->agent, pipe->watermarks),
                      error);
}

bool perf_pipe_send_rest(struct perf_pipe *pipe, GError **error)
{
    return send_rest(pipe, PERF_PIPE_IS_QUIET, error);
}

bool perf_pipe_finish(struct perf_pipe *pipe, GError **error)
{
    perf_recording_finish(pipe->recording);
    pipe->watermarks.sideband = pipe->recording->positions.complete;
    if (!send_rest(pipe, PERF_PIPE_ENDED, error))
        return false;
    perf_sender_finish(pipe->sender);
    return true;
}

void perf_pipe_note_complete(struct perf_pipe *pipe, int64_t position)
{
    perf_recording_note_complete(pipe->recording, position);
    pipe->has_changed = true;
}

int64_t perf_pipe_note_stop(struct perf_pipe *pipe, int64_t position)
{
    struct perf_recording *recording = pipe->recording;
    /* `position` is only an estimate. The stop cannot be before the trace event's last record. */
    int64_t stopped =
        MAX(MIN(position, recording->positions.latest), recording->positions.latest_of_units);
    int64_t stopping = CLAMP(position, MIN(pipe->watermarks.sideband, stopped), stopped);
    const struct perf_mark marks[] = {
        {stopping, PERF_MARK_STOPPING, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE},
        {stopped, PERF_MARK_STOPPED, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE},
    };
    g_array_append_vals(recording->marks, marks, G_N_ELEMENTS(marks));
    perf_pipe_note_complete(pipe, stopped);
    return stopped;
}

void perf_pipe_note_snapshot(struct perf_pipe *pipe, int64_t stopped)
{
    perf_aux_queue_note_snapshot(pipe->recording->aux, stopped);
    pipe->has_changed = true;
}

void perf_pipe_note_no_snapshot(struct perf_pipe *pipe, int64_t stopped, int64_t expired)
{
    struct perf_mark mark = {stopped, PERF_MARK_LEFT, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE};
    g_array_append_val(pipe->recording->marks, mark);
    perf_aux_queue_give_up(pipe->recording->aux, expired);
    pipe->has_changed = true;
}

bool perf_pipe_awaits_trace(const struct perf_pipe *pipe, int64_t position)
{
    return pipe->recording->setup.has_starts && pipe->oldest_in_hardware <= position;
}

static bool is_round_too_long(const struct perf_pipe *pipe)
{
    const struct perf_recording *recording = pipe->recording;
    uint64_t max_bytes =
        MAX(MAX_ROUND_BYTES, (uint64_t)ROUND_BYTES_PER_UNIT * recording->setup.units->list->len);
    return recording->positions.record_count - pipe->records_before_round > MAX_ROUND_RECORDS ||
           perf_records_kept_bytes(recording->records) - pipe->bytes_before_round > max_bytes;
}

bool perf_pipe_read(struct perf_pipe *pipe, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    guint round = recording->positions.round;
    struct perf_record record;
    if (!perf_records_next(recording->records, &record) ||
        !perf_recording_add(recording, &record, error))
        return false;
    if (recording->positions.round == round && is_round_too_long(pipe))
        perf_recording_end_round(recording);
    if (recording->positions.round != round) {
        pipe->has_changed = true;
        pipe->records_before_round = recording->positions.record_count;
        pipe->bytes_before_round = perf_records_kept_bytes(recording->records);
    }
    return true;
}

/* Reads until the units and the clock are known, or cannot come. They come in either order. */
static bool read_start(struct perf_pipe *pipe, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    struct perf_record record;
    while (perf_records_next(recording->records, &record)) {
        if (!perf_recording_add(recording, &record, error))
            return false;
        bool has_units = recording->setup.units->format != NULL;
        bool has_trace = recording->setup.has_aux_records || recording->setup.has_copies;
        if ((has_units && recording->setup.has_time_conv) || has_trace || is_round_too_long(pipe) ||
            (has_units && record.type == RECORD_FINISHED_INIT) ||
            (recording->positions.round > 0 &&
             (has_units || perf_recording_has_samples(recording))))
            break;
    }
    return perf_recording_check_units(recording, error);
}

struct perf_pipe *perf_pipe_open(struct pipe_reader *reader, const struct input_options *options,
                                 bool knows_stops, GError **error)
{
    pipe_reader_skip(reader, PERF_PIPE_HEADER_BYTES);
    struct perf_pipe *pipe = g_new0(struct perf_pipe, 1);
    pipe->reader = reader;
    pipe->recording = perf_recording_new(perf_records_of_pipe(reader, options), options);
    pipe->unit_marks = g_array_new(false, false, sizeof(struct perf_mark));
    if (!read_start(pipe, error)) {
        perf_pipe_free(pipe);
        return NULL;
    }
    const struct perf_setup *setup = &pipe->recording->setup;
    pipe->groups = perf_buffer_groups_new(setup);
    pipe->coverage = perf_coverage_new(setup, pipe->recording->sideband, knows_stops);
    pipe->tracker = perf_trace_watermark_new(setup, pipe->groups);
    return pipe;
}

void perf_pipe_free(struct perf_pipe *pipe)
{
    if (!pipe)
        return;
    perf_trace_watermark_free(pipe->tracker);
    perf_coverage_free(pipe->coverage);
    perf_buffer_groups_free(pipe->groups);
    g_array_unref(pipe->unit_marks);
    perf_recording_free(pipe->recording);
    pipe_reader_free(pipe->reader);
    g_free(pipe);
}

struct perf_recording *perf_pipe_recording(const struct perf_pipe *pipe)
{
    return pipe->recording;
}

struct input perf_pipe_describe(const struct perf_pipe *pipe)
{
    return (struct input){
        .options = pipe->recording->setup.options,
        .is_pipe = true,
        .timed = pipe->recording->setup.events->timed,
        .clock = perf_setup_clock(&pipe->recording->setup),
    };
}

void perf_pipe_begin(struct perf_pipe *pipe, struct feed *feed)
{
    feed->pipe = pipe->reader;
    pipe->feed = feed;
    struct perf_recording *recording = pipe->recording;
    pipe->sender =
        perf_sender_new(feed, &recording->setup, &recording->positions, recording->sideband, NULL);
}

void perf_pipe_end(struct perf_pipe *pipe)
{
    g_clear_pointer(&pipe->sender, perf_sender_free);
    pipe->feed = NULL;
}
