/*
 * Two tools for watching a running kernel: a way to date what is seen there by perf's pipe, and a
 * limit on the CPU time spent looking. Not thread-safe.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/*
 * A moment in real time, dated by how far perf's pipe had been read. Whatever happens afterwards
 * has a later position than `position`. The pipe lags, so some earlier events have a later position
 * too.
 */
struct pipe_moment {
    int64_t position;  /* of the newest record that has been read */
    uint64_t advances; /* how many rounds have increased `position` */
    int64_t microseconds;
};

/*
 * Whether the pipe has caught up with the earlier moment, so that `now.position` is surely after
 * it. That takes three rounds and a quarter of a second: perf may already have gathered one round
 * at that moment, and the next can still end with older records.
 */
static inline bool pipe_has_passed(struct pipe_moment earlier, struct pipe_moment now)
{
    return now.advances >= earlier.advances + 3 &&
           now.microseconds - earlier.microseconds >= G_USEC_PER_SEC / 4;
}

/* Limits one job to a share of a CPU. It starts zeroed. */
struct throttle {
    int64_t due; /* in monotonic microseconds */
    int64_t cpu_at_start;
};

enum {
    THROTTLE_SHARE = 200,                     /* the job may use one part in this many */
    THROTTLE_SAVED_TIME = 2 * G_USEC_PER_SEC, /* and may save up its share for this long */
};

static inline int64_t throttle_cpu_microseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * G_USEC_PER_SEC + time.tv_nsec / 1000;
}

/* If this returns true, do some of the job and then call throttle_stop(). */
static inline bool throttle_start(struct throttle *throttle, struct pipe_moment now)
{
    if (now.microseconds < throttle->due)
        return false;
    throttle->due = MAX(throttle->due, now.microseconds - THROTTLE_SAVED_TIME);
    throttle->cpu_at_start = throttle_cpu_microseconds();
    return true;
}

static inline void throttle_stop(struct throttle *throttle)
{
    throttle->due += THROTTLE_SHARE * (throttle_cpu_microseconds() - throttle->cpu_at_start + 1);
}
