/*
 * The times of a thread's instructions. Trace has a timestamp only now and then, so the
 * instructions between two timestamps are taken to be evenly spread over the time between them.
 */
#pragma once

#include "daemon/flow/flow.h"

/* The time of the next instruction. If known, `span` is how long the next `instructions` took. */
struct clock_span {
    int64_t time;
    int64_t span;
    uint64_t instructions;
    bool is_measured; /* the time is a timestamp's; else it is the buffer's */
};

/* Whether the time comes before the span's end, or not much later. */
static inline bool clock_span_is_near(struct clock_span span, int64_t time)
{
    return time <= (__int128)span.time + 2 * (__int128)span.span + 1;
}

/* The span of time that the thread is in, and its counts when that began. */
struct thread_clock {
    struct clock_span time_span;
    uint64_t instructions_before;
    uint64_t run_time_before; /* see thread_clock_run_time() */
};

/* The time at which the thread had executed this many instructions. */
static inline int64_t thread_clock_read(const struct thread_clock *clock, uint64_t instructions)
{
    const struct clock_span *time_span = &clock->time_span;
    uint64_t since = instructions - clock->instructions_before;
    if (since >= time_span->instructions)
        return time_span->time + (since > 0 ? time_span->span : 0);
    return time_span->time +
           (int64_t)((double)time_span->span * (double)since / (double)time_span->instructions);
}

/*
 * How long the thread had run by then. In trace with no times, an instruction takes a nanosecond.
 */
static inline uint64_t thread_clock_run_time(const struct thread_clock *clock,
                                             uint64_t instructions)
{
    if (!clock->time_span.is_measured)
        return clock->run_time_before + instructions - clock->instructions_before;
    return clock->run_time_before +
           (uint64_t)(thread_clock_read(clock, instructions) - clock->time_span.time);
}

/*
 * The instruction count at which the thread will have run for `run_time`; UINT64_MAX if that is not
 * within this span.
 */
uint64_t thread_clock_reach(const struct thread_clock *clock, uint64_t run_time);

/* Starts a new span. Time never goes back within a thread. */
void thread_clock_set(struct thread_clock *clock, struct clock_span time_span,
                      uint64_t instructions);

/* The same, for a thread that has run ever since the last span began, even through other spans. */
void thread_clock_run_on(struct thread_clock *clock, struct clock_span time_span,
                         uint64_t instructions);
