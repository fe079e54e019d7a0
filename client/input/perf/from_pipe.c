#include "client/input/perf/from_pipe.h"

#include <poll.h>

#include "client/input/perf/pipe.h"
#include "client/rpc/connection.h"

enum {
    POLL_MILLISECONDS = 250,
    /* After this much silence, what is waiting is sent: see perf_pipe_send_rest(). */
    QUIET_MICROSECONDS = 500000,
    MICROSECONDS_AFTER_INTERRUPT = 3000000,
    SECONDS_WITHOUT_TRACE = 3,
};

struct piped_input {
    struct input input;
    struct perf_pipe *pipe;
    struct pipe_reader *reader; /* owned by `pipe` */
    int64_t opened;
    bool has_warned_of_no_trace;
    int64_t deadline; /* after an interrupt; else 0 */
    /* These are set during the push. */
    struct feed *feed;
    GError *wait_error;
};

static void warn_if_no_trace_comes(struct piped_input *piped)
{
    const struct perf_recording *recording = perf_pipe_recording(piped->pipe);
    if (recording->setup.has_copies || piped->has_warned_of_no_trace)
        return;
    int64_t recorded = recording->setup.events->timed
                           ? recording->positions.latest - recording->positions.earliest
                           : 0;
    if (MAX(g_get_monotonic_time() - piped->opened, recorded / 1000) <
        (int64_t)SECONDS_WITHOUT_TRACE * G_USEC_PER_SEC)
        return;
    piped->has_warned_of_no_trace = true;
    input_warn(recording->setup.options, "%s: no trace has come for %d seconds. %s",
               piped->reader->name, SECONDS_WITHOUT_TRACE,
               recording->setup.units->format->why_trace_is_late);
}

static bool is_out_of_time(struct piped_input *piped, int64_t now)
{
    const _Atomic bool *interrupted = piped->input.options->interrupted;
    if (piped->deadline == 0 && interrupted && *interrupted)
        piped->deadline = now + MICROSECONDS_AFTER_INTERRUPT;
    return piped->deadline != 0 && now > piped->deadline;
}

static bool wait_for_input(int fd, void *user_data)
{
    struct piped_input *piped = user_data;
    struct pollfd watched[] = {
        {.fd = fd, .events = POLLIN},
        {.fd = auxtrace_socket(piped->feed->agent), .events = POLLRDHUP},
    };
    bool may_send = !piped->input.options->daemon_is_private;
    int64_t began = g_get_monotonic_time();
    for (int64_t now = began; !is_out_of_time(piped, now); now = g_get_monotonic_time()) {
        if (may_send && now - began >= QUIET_MICROSECONDS) {
            may_send = false;
            if (!perf_pipe_send_rest(piped->pipe, &piped->wait_error))
                return false;
        }
        warn_if_no_trace_comes(piped);
        if (poll(watched, G_N_ELEMENTS(watched), POLL_MILLISECONDS) <= 0)
            continue;
        if (watched[1].revents)
            g_set_error(&piped->wait_error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                        "the daemon closed the connection");
        return !piped->wait_error;
    }
    return false;
}

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct piped_input *piped = (struct piped_input *)input;
    piped->feed = feed;
    piped->reader->wait = wait_for_input;
    piped->reader->user_data = piped;
    perf_pipe_begin(piped->pipe, feed);
    GError *failure = NULL;
    while (perf_pipe_read(piped->pipe, &failure) && !piped->wait_error &&
           perf_pipe_send_round(piped->pipe, &failure))
        continue;
    failure = failure ?: g_steal_pointer(&piped->wait_error);
    if (failure)
        g_propagate_error(error, failure);
    bool is_pushed = !failure && perf_pipe_finish(piped->pipe, error);
    perf_pipe_end(piped->pipe);
    return is_pushed;
}

static void destroy(struct input *input)
{
    struct piped_input *piped = (struct piped_input *)input;
    g_clear_error(&piped->wait_error);
    perf_pipe_free(piped->pipe);
    g_free(piped);
}

struct input *perf_from_pipe(struct pipe_reader *reader, const struct input_options *options,
                             GError **error)
{
    struct perf_pipe *pipe = perf_pipe_open(reader, options, false, error);
    if (!pipe)
        return NULL;
    struct piped_input *piped = g_new(struct piped_input, 1);
    *piped = (struct piped_input){perf_pipe_describe(pipe), pipe, reader,
                                  .opened = g_get_monotonic_time()};
    piped->input.push = push;
    piped->input.destroy = destroy;
    return &piped->input;
}
