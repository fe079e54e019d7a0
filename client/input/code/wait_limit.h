/*
 * Limits how long the reader of an input stands still for downloads. A file waits as long as it
 * takes. While a pipe is not read perf loses trace, so a pipe waits at most half a second at a
 * time, and a tenth of the time overall. One thread.
 */
#pragma once

#include "client/input/common/feed.h"

/* Starts as all zeros. */
struct wait_limit {
    int64_t counts_until; /* when the waits so far will no longer count against the limit */
    int64_t closed_at;    /* when the pipe was seen to have no writer, or 0 */
};

/*
 * Returns a time of g_get_monotonic_time() until which the reader may wait before it asks again, or
 * 0 if it may not wait. A pipe that is being written waits only if some download `is_new`.
 */
int64_t wait_limit_deadline(struct wait_limit *limit, const struct feed *feed, bool is_new);

/* Notes a wait that began at this time, and has just ended. */
void wait_limit_spend(struct wait_limit *limit, int64_t began);
