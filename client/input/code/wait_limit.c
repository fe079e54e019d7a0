#include "client/input/code/wait_limit.h"

#include <poll.h>

#include "client/input/common/pipe_reader.h"

enum {
    /* This is long enough only for a prompt server. */
    LIVE_MICROSECONDS = 500000,
    /* Each wait counts against the limit for this many times its length. */
    TIME_PER_WAIT = 10,
    /* Once perf has gone, waiting only delays the last results. */
    MICROSECONDS_AFTER_CLOSE = 5000000,
    STEP_MICROSECONDS = 100000,
};

static bool has_no_writer(int fd)
{
    struct pollfd watched = {.fd = fd, .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

int64_t wait_limit_deadline(struct wait_limit *limit, const struct feed *feed, bool is_new)
{
    int64_t now = g_get_monotonic_time();
    const struct input_options *options = feed->options;
    if (!feed->pipe)
        return now + STEP_MICROSECONDS;
    if (options->interrupted && *options->interrupted)
        return 0;
    if (limit->closed_at == 0 && has_no_writer(feed->pipe->fd))
        limit->closed_at = now;
    if (limit->closed_at == 0 && !is_new)
        return 0;
    int64_t left = LIVE_MICROSECONDS - MAX(limit->counts_until - now, 0) / (TIME_PER_WAIT - 1);
    if (limit->closed_at != 0)
        left = options->daemon_is_private ? STEP_MICROSECONDS
                                          : limit->closed_at + MICROSECONDS_AFTER_CLOSE - now;
    /* Less than a step is not worth waiting for, and such waits could go on without end. */
    return left >= STEP_MICROSECONDS ? now + STEP_MICROSECONDS : 0;
}

void wait_limit_spend(struct wait_limit *limit, int64_t began)
{
    int64_t waited = g_get_monotonic_time() - began;
    limit->counts_until = MAX(limit->counts_until, began) + waited * TIME_PER_WAIT;
}
