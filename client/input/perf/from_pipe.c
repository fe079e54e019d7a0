#include "client/input/perf/from_pipe.h"

#include <linux/perf_event.h>
#include <poll.h>

#include "client/input/perf/backlog.h"
#include "client/input/perf/header.h"
#include "client/input/perf/sender.h"
#include "client/lib/connection.h"

enum {
    /* perf writes an AUX record and the copy of its bytes at most one round apart. */
    PATIENCE_ROUNDS = 3,
    /* In snapshot mode a record waits for the next snapshot, unless this many do. */
    MAX_WAITING_AUX = 1 << 15,
    /* A writer that ends no rounds has them ended for it, at these sizes. */
    MAX_ROUND_RECORDS = 1 << 19,
    MAX_ROUND_BYTES = 128 << 20,
    ROUND_BYTES_PER_UNIT = 8 << 20,

    POLL_MILLISECONDS = 250,
    QUIET_MICROSECONDS = 500000,
    MICROSECONDS_AFTER_INTERRUPT = 3000000,
};

struct perf_pipe {
    Input input;
    Inflow *inflow;
    PerfRecording *recording;
    PerfStretches *stretches;
    PerfSinks *sinks;
    PerfBacklog *backlog;
    struct auxtrace_watermarks watermarks;
    int64_t records_before_round;
    uint64_t bytes_before_round;
    bool has_warned_of_losses;
    bool has_warned_of_holding;
    int64_t deadline; /* after an interrupt; else 0 */
    /* These are set during the push. */
    Feed *feed;
    PerfSender *sender;
    GError *wait_error;
};

enum occasion {
    ROUND_ENDED,
    PIPE_IS_QUIET,
    PIPE_ENDED,
};

static bool is_ready(const struct perf_pipe *pipe, guint index, enum occasion occasion)
{
    const PerfRecording *recording = pipe->recording;
    const struct perf_aux *aux = &g_array_index(recording->aux, struct perf_aux, index);
    if (occasion == PIPE_ENDED || recording->aux->len - index > MAX_WAITING_AUX)
        return true;
    /* A record that ended earlier may yet come, and must be sent first. */
    if (occasion == ROUND_ENDED &&
        (aux->horizon == AUXTRACE_NONE || aux->position > recording->complete))
        return false;
    if (perf_stretches_can_cut(pipe->stretches, aux))
        return true;
    return !(aux->flags & PERF_AUX_FLAG_OVERWRITE) &&
           recording->round - aux->round > PATIENCE_ROUNDS;
}

static guint count_ready(struct perf_pipe *pipe, enum occasion occasion)
{
    PerfRecording *recording = pipe->recording;
    g_array_sort(recording->aux, perf_compare_positions);
    guint count = 0;
    for (; count < recording->aux->len && is_ready(pipe, count, occasion); count++) {
        struct perf_aux *aux = &g_array_index(recording->aux, struct perf_aux, count);
        if (aux->horizon == AUXTRACE_NONE)
            aux->horizon = recording->latest;
    }
    return count;
}

static int compare_rounds(const void *a, const void *b)
{
    guint left = ((const struct perf_aux *)a)->round;
    guint right = ((const struct perf_aux *)b)->round;
    return (left > right) - (left < right);
}

static bool send_units(struct perf_pipe *pipe, enum occasion occasion, GError **error)
{
    guint round = pipe->recording->round;
    const guint waited_before[] = {
        [ROUND_ENDED] = round - 1, [PIPE_IS_QUIET] = round + 1, [PIPE_ENDED] = G_MAXUINT};
    g_autoptr(GArray) units = g_array_new(false, false, sizeof(struct auxtrace_unit));
    perf_units_settle(pipe->recording->units, waited_before[occasion], units);
    return perf_send_units(pipe->sender, units, error);
}

/* Sends the trace that is ready, and gives the position of the first record that is not. */
static bool send_trace(struct perf_pipe *pipe, enum occasion occasion, int64_t *unsent,
                       GError **error)
{
    GArray *waiting = pipe->recording->aux;
    guint count = count_ready(pipe, occasion);
    *unsent =
        count < waiting->len ? g_array_index(waiting, struct perf_aux, count).position : INT64_MAX;
    if ((count > 0 || occasion == PIPE_ENDED) && !send_units(pipe, occasion, error))
        return false;
    perf_stretches_cut(pipe->stretches, count);
    g_array_remove_range(waiting, 0, count);
    g_array_sort(waiting, compare_rounds); /* as the recording expects them */
    if (perf_recording_has_timestamps(pipe->recording))
        perf_sinks_learn(pipe->sinks, pipe->stretches);
    for (guint i = 0; i < pipe->stretches->list->len; i++) {
        if (!perf_send_stretch(pipe->sender, pipe->stretches, i, pipe->watermarks, error))
            return false;
    }
    return true;
}

static void discard_copies(struct perf_pipe *pipe)
{
    PerfRecording *recording = pipe->recording;
    /* A record that is still waiting for its own copy must not keep all later ones. */
    guint oldest_round = recording->round - MIN(recording->round, PATIENCE_ROUNDS + 2);
    uint64_t first_needed = perf_records_kept_bytes(recording->records);
    guint kept = 0;
    for (guint i = 0; i < recording->copies->len; i++) {
        struct perf_copy copy = g_array_index(recording->copies, struct perf_copy, i);
        if (copy.round < oldest_round || perf_stretches_have_used(pipe->stretches, &copy))
            continue;
        first_needed = MIN(first_needed, copy.bytes.offset);
        g_array_index(recording->copies, struct perf_copy, kept++) = copy;
    }
    g_array_set_size(recording->copies, kept);
    perf_records_discard_before(recording->records, first_needed);
}

/* The pipe may end days from now, so these cannot wait for it. */
static void warn_early(struct perf_pipe *pipe)
{
    const PerfRecording *recording = pipe->recording;
    if (recording->losses > 0 && !pipe->has_warned_of_losses) {
        pipe->has_warned_of_losses = true;
        input_warn(recording->options,
                   "%s: the kernel is dropping records: give perf larger buffers with -m",
                   pipe->inflow->name);
    }
    if (perf_recording_is_held_back(recording) && !pipe->has_warned_of_holding) {
        pipe->has_warned_of_holding = true;
        input_warn(recording->options,
                   "%s: too much trace has come without its records, which perf inject keeps for "
                   "the end: have it write a file",
                   pipe->inflow->name);
    }
}

static bool send_round(struct perf_pipe *pipe, GError **error)
{
    PerfRecording *recording = pipe->recording;
    warn_early(pipe);
    perf_recording_describe_copies(recording, recording->round - MIN(recording->round, 2));
    if (!perf_send_sideband(pipe->sender, INT64_MAX, error))
        return false;
    pipe->watermarks.sideband = recording->complete;
    int64_t unsent = 0;
    if (!send_trace(pipe, ROUND_ENDED, &unsent, error))
        return false;
    for (guint i = 0; !recording->has_aux_records && i < recording->copies->len; i++) {
        const struct perf_copy *copy = &g_array_index(recording->copies, struct perf_copy, i);
        unsent = copy->is_described ? unsent : MIN(unsent, copy->position);
    }
    int64_t limit = MIN(recording->complete + 1, unsent);
    int64_t backlog = perf_backlog_advance(pipe->backlog, limit);
    pipe->watermarks.trace = perf_recording_has_timestamps(recording) ? backlog : limit;
    discard_copies(pipe);
    pipe->records_before_round = recording->record_count;
    pipe->bytes_before_round = perf_records_kept_bytes(recording->records);
    return feed_check(pipe->feed, auxtrace_set_watermarks(pipe->feed->agent, pipe->watermarks),
                      error);
}

/* Promises nothing new, but lets a daemon that tires of waiting decode all that there is. */
static bool send_rest(struct perf_pipe *pipe, enum occasion occasion, GError **error)
{
    int64_t unsent = 0;
    return perf_send_sideband(pipe->sender, INT64_MAX, error) &&
           send_trace(pipe, occasion, &unsent, error) &&
           feed_check(pipe->feed, auxtrace_set_watermarks(pipe->feed->agent, pipe->watermarks),
                      error);
}

static bool is_out_of_time(struct perf_pipe *pipe, int64_t now)
{
    const _Atomic bool *interrupted = pipe->input.options->interrupted;
    if (pipe->deadline == 0 && interrupted && *interrupted)
        pipe->deadline = now + MICROSECONDS_AFTER_INTERRUPT;
    return pipe->deadline != 0 && now > pipe->deadline;
}

static bool wait_for_input(int fd, void *context)
{
    struct perf_pipe *pipe = context;
    struct pollfd watched[] = {
        {.fd = fd, .events = POLLIN},
        {.fd = auxtrace_socket(pipe->feed->agent), .events = POLLRDHUP},
    };
    bool may_send = !pipe->input.options->daemon_is_private;
    int64_t began = g_get_monotonic_time();
    for (int64_t now = began; !is_out_of_time(pipe, now); now = g_get_monotonic_time()) {
        if (may_send && now - began >= QUIET_MICROSECONDS) {
            may_send = false;
            if (!send_rest(pipe, PIPE_IS_QUIET, &pipe->wait_error))
                return false;
        }
        if (poll(watched, G_N_ELEMENTS(watched), POLL_MILLISECONDS) <= 0)
            continue;
        if (watched[1].revents)
            g_set_error(&pipe->wait_error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                        "the daemon closed the connection");
        return !pipe->wait_error;
    }
    return false;
}

static bool is_round_too_long(const struct perf_pipe *pipe)
{
    const PerfRecording *recording = pipe->recording;
    uint64_t max_bytes =
        MAX(MAX_ROUND_BYTES, (uint64_t)ROUND_BYTES_PER_UNIT * recording->units->list->len);
    return recording->record_count - pipe->records_before_round > MAX_ROUND_RECORDS ||
           perf_records_kept_bytes(recording->records) - pipe->bytes_before_round > max_bytes;
}

static bool send_all(struct perf_pipe *pipe, GError **error)
{
    PerfRecording *recording = pipe->recording;
    struct perf_record record;
    while (!pipe->wait_error && perf_records_next(recording->records, &record)) {
        guint round = recording->round;
        if (!perf_recording_add(recording, &record, error))
            return false;
        if (recording->round == round && is_round_too_long(pipe))
            perf_recording_end_round(recording);
        if (recording->round != round && !pipe->wait_error && !send_round(pipe, error))
            return false;
    }
    if (pipe->wait_error) {
        g_propagate_error(error, g_steal_pointer(&pipe->wait_error));
        return false;
    }
    perf_recording_finish(recording);
    pipe->watermarks.sideband = recording->complete;
    if (!send_rest(pipe, PIPE_ENDED, error))
        return false;
    perf_sender_finish(pipe->sender);
    return true;
}

static bool push(Input *input, Feed *feed, GError **error)
{
    struct perf_pipe *pipe = (struct perf_pipe *)input;
    g_autoptr(PerfSender) sender = perf_sender_new(feed, pipe->recording, NULL);
    pipe->feed = feed;
    pipe->sender = sender;
    pipe->inflow->wait = wait_for_input;
    pipe->inflow->context = pipe;
    return send_all(pipe, error);
}

static void destroy(Input *input)
{
    struct perf_pipe *pipe = (struct perf_pipe *)input;
    g_clear_error(&pipe->wait_error);
    perf_backlog_free(pipe->backlog);
    perf_sinks_free(pipe->sinks);
    perf_stretches_free(pipe->stretches);
    perf_recording_free(pipe->recording);
    inflow_free(pipe->inflow);
    g_free(pipe);
}

/* The units and the clock come before any trace, in either order. */
static bool read_start(struct perf_pipe *pipe, GError **error)
{
    PerfRecording *recording = pipe->recording;
    struct perf_record record;
    while (perf_records_next(recording->records, &record)) {
        if (!perf_recording_add(recording, &record, error))
            return false;
        bool has_units = recording->units->list->len > 0;
        bool has_trace = recording->has_aux_records || recording->has_copies;
        if ((has_units && recording->has_time_conv) || has_trace || is_round_too_long(pipe) ||
            (recording->round > 0 && (has_units || recording->sample_count > 0)))
            break;
    }
    return perf_recording_check_units(recording, error);
}

Input *perf_open_pipe(Inflow *inflow, const struct input_options *options, GError **error)
{
    inflow_skip(inflow, PERF_PIPE_HEADER_BYTES);
    struct perf_pipe *pipe = g_new0(struct perf_pipe, 1);
    pipe->inflow = inflow;
    pipe->recording = perf_recording_new(perf_records_of_pipe(inflow, options), options);
    if (!read_start(pipe, error)) {
        destroy(&pipe->input);
        return NULL;
    }
    pipe->stretches = perf_stretches_new(pipe->recording);
    pipe->sinks = perf_sinks_new(pipe->recording);
    pipe->backlog = perf_backlog_new(pipe->recording, pipe->sinks);
    pipe->input = (Input){
        .options = options,
        .is_pipe = true,
        .timed = pipe->recording->events->timed,
        .clock = perf_recording_clock(pipe->recording),
        .push = push,
        .destroy = destroy,
    };
    return &pipe->input;
}
