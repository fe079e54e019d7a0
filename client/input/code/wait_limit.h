/* How long the reader of an input may stand still for downloads. One thread. */
#pragma once

#include "client/input/common/feed.h"

/* Starts as all zeros. */
struct wait_limit {
    int64_t counts_until; /* when the time spent waiting no longer counts */
    int64_t closed_at;    /* when the pipe was seen to have no writer, or 0 */
};

/*
 * A time of g_get_monotonic_time() until which it may wait, and then ask again; or 0 if it may not.
 * A pipe that is being written waits only if some download `is_new`.
 */
int64_t wait_limit_deadline(struct wait_limit *limit, const struct feed *feed, bool is_new);

/* Notes a wait that began at this time, and has just ended. */
void wait_limit_spend(struct wait_limit *limit, int64_t began);
