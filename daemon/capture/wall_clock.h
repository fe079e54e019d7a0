/* Turns a capture's positions into times of day. */
#pragma once

#include "daemon/pass/queues/counts.h"

/* It starts zeroed, and its fields are private. Times are in nanoseconds since 1970. */
struct wall_clock {
    bool is_from_agent;
    int64_t position; /* which was at `time`; that is 0 while nothing is known */
    int64_t time;
    int64_t first_time;
};

/* As SetWallClock. */
void wall_clock_set(struct wall_clock *clock, int64_t position, int64_t time);

/* Unless its agent knows better, live trace is taken to have just run when it arrives. */
void wall_clock_note_arrival(struct wall_clock *clock, int64_t position);

/* When the decoded trace ran, if that is known. `is_timed` says that positions are times. */
bool wall_clock_date(const struct wall_clock *clock, const struct decoded_span *span, bool is_timed,
                     int64_t *from, int64_t *to);

/* A position and its time, from which wall_clock_set() makes the same clock. False if none is
 * known. */
bool wall_clock_read(const struct wall_clock *clock, int64_t *position, int64_t *time);
