#include "client/input/perf/pipe.h"

#include <linux/perf_event.h>

#include "client/input/perf/coverage.h"
#include "client/input/perf/header.h"
#include "client/input/perf/sender.h"
#include "client/input/perf/trace_watermark.h"

enum {
    /* perf writes an AUX record and the copy of its bytes at most one round apart. */
    MAX_ROUNDS_TO_WAIT = 3,
    /* In snapshot mode a record waits for the next snapshot, unless this many do. */
    MAX_WAITING_AUX = 1 << 15,
    /* A writer that ends no rounds has them ended for it, at these sizes. */
    MAX_ROUND_RECORDS = 1 << 19,
    MAX_ROUND_BYTES = 128 << 20,
    ROUND_BYTES_PER_UNIT = 8 << 20,
};

struct perf_pipe {
    struct pipe_reader *reader;
    struct perf_recording *recording;
    struct perf_aux_ranges *ranges;
    struct perf_sinks *sinks;
    struct perf_coverage *coverage;
    struct perf_trace_watermark *tracker;
    GArray *unit_marks; /* that the backlog has yet to take */
    struct auxtrace_watermarks watermarks;
    int64_t oldest_in_sinks;
    int64_t records_before_round;
    uint64_t bytes_before_round;
    bool has_changed;
    bool has_warned_of_losses;
    bool has_warned_of_holding;
    struct feed *feed;
    struct perf_sender *sender;
};

enum send_reason {
    ROUND_ENDED,
    PIPE_IS_QUIET,
    PIPE_ENDED,
};

static bool is_ready(const struct perf_pipe *pipe, guint index, enum send_reason reason)
{
    const struct perf_recording *recording = pipe->recording;
    const struct perf_aux_record *aux =
        &g_array_index(recording->aux, struct perf_aux_record, index);
    if (reason == PIPE_ENDED || recording->aux->len - index > MAX_WAITING_AUX)
        return true;
    /* A record that ended earlier may yet come, and must be sent first. */
    if (reason == ROUND_ENDED &&
        (aux->horizon == AUXTRACE_NONE || aux->position > recording->complete))
        return false;
    if (perf_aux_ranges_can_cut(pipe->ranges, aux))
        return true;
    return !(aux->flags & PERF_AUX_FLAG_OVERWRITE) &&
           recording->round - aux->round > MAX_ROUNDS_TO_WAIT;
}

static guint count_ready(struct perf_pipe *pipe, enum send_reason reason)
{
    struct perf_recording *recording = pipe->recording;
    g_array_sort(recording->aux, perf_compare_positions);
    guint count = 0;
    for (; count < recording->aux->len && is_ready(pipe, count, reason); count++) {
        struct perf_aux_record *aux = &g_array_index(recording->aux, struct perf_aux_record, count);
        if (aux->horizon == AUXTRACE_NONE)
            aux->horizon = recording->latest;
    }
    return count;
}

static int compare_rounds(const void *a, const void *b)
{
    guint left = ((const struct perf_aux_record *)a)->round;
    guint right = ((const struct perf_aux_record *)b)->round;
    return (left > right) - (left < right);
}

static bool send_units(struct perf_pipe *pipe, enum send_reason reason, GError **error)
{
    guint round = pipe->recording->round;
    const guint waited_before[] = {
        [ROUND_ENDED] = round - 1, [PIPE_IS_QUIET] = round + 1, [PIPE_ENDED] = G_MAXUINT};
    g_autoptr(GArray) units = g_array_new(false, false, sizeof(struct auxtrace_unit));
    perf_units_settle(pipe->recording->units, waited_before[reason], units);
    return perf_sender_send_units(pipe->sender, units, error);
}

/* Sends the trace that is ready, and gives the position of the first record that is not. */
static bool send_trace(struct perf_pipe *pipe, enum send_reason reason, int64_t *unsent,
                       GError **error)
{
    GArray *waiting = pipe->recording->aux;
    guint count = count_ready(pipe, reason);
    *unsent = count < waiting->len ? g_array_index(waiting, struct perf_aux_record, count).position
                                   : INT64_MAX;
    if ((count > 0 || reason == PIPE_ENDED) && !send_units(pipe, reason, error))
        return false;
    perf_aux_ranges_cut(pipe->ranges, count);
    g_array_remove_range(waiting, 0, count);
    g_array_sort(waiting, compare_rounds); /* as the recording expects them */
    if (perf_recording_has_timestamps(pipe->recording))
        perf_sinks_learn(pipe->sinks, pipe->ranges);
    for (guint i = 0; i < pipe->ranges->list->len; i++) {
        if (!perf_sender_send_range(pipe->sender, pipe->ranges, i, pipe->watermarks, error))
            return false;
    }
    return true;
}

static void discard_copies(struct perf_pipe *pipe)
{
    struct perf_recording *recording = pipe->recording;
    /* A record that is still waiting for its own copy must not keep all later ones. */
    guint oldest_round = recording->round - MIN(recording->round, MAX_ROUNDS_TO_WAIT + 2);
    uint64_t first_needed = perf_records_kept_bytes(recording->records);
    guint kept = 0;
    for (guint i = 0; i < recording->copies->len; i++) {
        struct perf_aux_copy copy = g_array_index(recording->copies, struct perf_aux_copy, i);
        if (copy.round < oldest_round || perf_aux_ranges_have_used(pipe->ranges, &copy))
            continue;
        first_needed = MIN(first_needed, copy.bytes.offset);
        g_array_index(recording->copies, struct perf_aux_copy, kept++) = copy;
    }
    g_array_set_size(recording->copies, kept);
    perf_records_discard_before(recording->records, first_needed);
}

/* The pipe may end days from now, so these cannot wait for it. */
static void warn_early(struct perf_pipe *pipe)
{
    const struct perf_recording *recording = pipe->recording;
    if (recording->losses > 0 && !pipe->has_warned_of_losses) {
        pipe->has_warned_of_losses = true;
        input_warn(recording->options,
                   "%s: the kernel is dropping records: give perf larger buffers with -m",
                   pipe->reader->name);
    }
    if (perf_recording_is_held_back(recording) && !pipe->has_warned_of_holding) {
        pipe->has_warned_of_holding = true;
        input_warn(recording->options,
                   "%s: too much trace has come without its records, which perf inject keeps for "
                   "the end: have it write a file",
                   pipe->reader->name);
    }
}

static bool send_sideband(struct perf_pipe *pipe, int64_t switches_until, GError **error)
{
    perf_coverage_advance(pipe->coverage, switches_until, pipe->unit_marks);
    return perf_sender_send_sideband(pipe->sender, INT64_MAX, error);
}

bool perf_pipe_send_round(struct perf_pipe *pipe, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    if (!pipe->has_changed)
        return true;
    pipe->has_changed = false;
    warn_early(pipe);
    perf_recording_describe_copies(recording, recording->round - MIN(recording->round, 2));
    if (!send_sideband(pipe, recording->complete, error))
        return false;
    pipe->watermarks.sideband = recording->complete;
    int64_t unsent = 0;
    if (!send_trace(pipe, ROUND_ENDED, &unsent, error))
        return false;
    for (guint i = 0; !recording->has_aux_records && i < recording->copies->len; i++) {
        const struct perf_aux_copy *copy =
            &g_array_index(recording->copies, struct perf_aux_copy, i);
        unsent = copy->is_described ? unsent : MIN(unsent, copy->position);
    }
    int64_t limit = MIN(recording->complete + 1, unsent);
    g_autoptr(GArray) cpus = g_array_new(false, false, sizeof(struct auxtrace_cpu_watermark));
    pipe->oldest_in_sinks =
        perf_trace_watermark_advance(pipe->tracker, pipe->unit_marks, limit, cpus);
    pipe->watermarks.trace =
        perf_recording_has_timestamps(recording) ? pipe->oldest_in_sinks : limit;
    discard_copies(pipe);
    return feed_check(pipe->feed,
                      auxtrace_set_all_watermarks(pipe->feed->agent, pipe->watermarks,
                                                  (const void *)cpus->data, cpus->len),
                      error);
}

static bool send_rest(struct perf_pipe *pipe, enum send_reason reason, GError **error)
{
    int64_t unsent = 0;
    return send_sideband(pipe, pipe->recording->latest, error) &&
           send_trace(pipe, reason, &unsent, error) &&
           feed_check(pipe->feed, auxtrace_set_watermarks(pipe->feed->agent, pipe->watermarks),
                      error);
}

bool perf_pipe_send_rest(struct perf_pipe *pipe, GError **error)
{
    return send_rest(pipe, PIPE_IS_QUIET, error);
}

bool perf_pipe_finish(struct perf_pipe *pipe, GError **error)
{
    perf_recording_finish(pipe->recording);
    pipe->watermarks.sideband = pipe->recording->complete;
    if (!send_rest(pipe, PIPE_ENDED, error))
        return false;
    perf_sender_finish(pipe->sender);
    return true;
}

void perf_pipe_note_complete(struct perf_pipe *pipe, int64_t position)
{
    perf_recording_note_complete(pipe->recording, position);
    pipe->has_changed = true;
}

void perf_pipe_note_stop(struct perf_pipe *pipe, int64_t position)
{
    struct perf_recording *recording = pipe->recording;
    /* Other records have gone on since, and those of one CPU may be ahead of another's. */
    int64_t stopped = MAX(MIN(position, recording->latest), recording->latest_of_units);
    int64_t stopping = CLAMP(position, MIN(pipe->watermarks.sideband, stopped), stopped);
    const struct perf_mark marks[] = {
        {stopping, PERF_MARK_STOPPING, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE},
        {stopped, PERF_MARK_STOPPED, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE},
    };
    g_array_append_vals(recording->marks, marks, G_N_ELEMENTS(marks));
    perf_pipe_note_complete(pipe, stopped);
}

bool perf_pipe_awaits_trace(const struct perf_pipe *pipe, int64_t position)
{
    return pipe->recording->has_starts && pipe->oldest_in_sinks <= position;
}

static bool is_round_too_long(const struct perf_pipe *pipe)
{
    const struct perf_recording *recording = pipe->recording;
    uint64_t max_bytes =
        MAX(MAX_ROUND_BYTES, (uint64_t)ROUND_BYTES_PER_UNIT * recording->units->list->len);
    return recording->record_count - pipe->records_before_round > MAX_ROUND_RECORDS ||
           perf_records_kept_bytes(recording->records) - pipe->bytes_before_round > max_bytes;
}

bool perf_pipe_read(struct perf_pipe *pipe, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    guint round = recording->round;
    struct perf_record record;
    if (!perf_records_next(recording->records, &record) ||
        !perf_recording_add(recording, &record, error))
        return false;
    if (recording->round == round && is_round_too_long(pipe))
        perf_recording_end_round(recording);
    if (recording->round != round) {
        pipe->has_changed = true;
        pipe->records_before_round = recording->record_count;
        pipe->bytes_before_round = perf_records_kept_bytes(recording->records);
    }
    return true;
}

/* The units and the clock come before any trace, in either order. */
static bool read_start(struct perf_pipe *pipe, GError **error)
{
    struct perf_recording *recording = pipe->recording;
    struct perf_record record;
    while (perf_records_next(recording->records, &record)) {
        if (!perf_recording_add(recording, &record, error))
            return false;
        bool has_units = recording->units->list->len > 0;
        bool has_trace = recording->has_aux_records || recording->has_copies;
        if ((has_units && recording->has_time_conv) || has_trace || is_round_too_long(pipe) ||
            (has_units && record.type == RECORD_FINISHED_INIT) ||
            (recording->round > 0 && (has_units || recording->sample_count > 0)))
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
    pipe->ranges = perf_aux_ranges_new(pipe->recording);
    pipe->sinks = perf_sinks_new(pipe->recording);
    pipe->coverage = perf_coverage_new(pipe->recording, knows_stops);
    pipe->tracker = perf_trace_watermark_new(pipe->recording, pipe->sinks);
    return pipe;
}

void perf_pipe_free(struct perf_pipe *pipe)
{
    if (!pipe)
        return;
    perf_trace_watermark_free(pipe->tracker);
    perf_coverage_free(pipe->coverage);
    perf_sinks_free(pipe->sinks);
    perf_aux_ranges_free(pipe->ranges);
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
        .options = pipe->recording->options,
        .is_pipe = true,
        .timed = pipe->recording->events->timed,
        .clock = perf_recording_clock(pipe->recording),
    };
}

void perf_pipe_begin(struct perf_pipe *pipe, struct feed *feed)
{
    feed->pipe = pipe->reader;
    pipe->feed = feed;
    pipe->sender = perf_sender_new(feed, pipe->recording, NULL);
}

void perf_pipe_end(struct perf_pipe *pipe)
{
    g_clear_pointer(&pipe->sender, perf_sender_free);
    pipe->feed = NULL;
}
