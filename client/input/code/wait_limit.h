/*
 * Limits how long reading an input is held up by downloads. A file waits as long as it takes. perf
 * loses trace while its pipe is not read, so a pipe waits at most half a second at a time, and a
 * tenth of the time overall. Not thread-safe.
 */
#pragma once

#include "client/input/common/feed.h"

/* Starts as all zeros. */
struct wait_limit {
    int64_t counts_until; /* when the waits so far will no longer count against the limit */
    int64_t closed_at;    /* when the pipe was seen to have no writer, or 0 */
};

/*
 * Returns the g_get_monotonic_time() until which the reader may wait before calling this again, or
 * 0 if it may not wait. `is_new` says that some download has not been waited for yet. A pipe that
 * is still being written waits only for those.
 */
int64_t wait_limit_deadline(struct wait_limit *limit, const struct feed *feed, bool is_new);

/* Notes a wait that began at this time, and has just ended. */
void wait_limit_spend(struct wait_limit *limit, int64_t began);
