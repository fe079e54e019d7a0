/* What is known of some trace from outside it: where it came from, and when. */
#pragma once

#include "daemon/machine/machine.h"

/* Turns a timestamp of the trace into a time on the sideband's clock. */
struct trace_clock {
    uint64_t shift; /* below 64 */
    uint64_t mult;
    uint64_t zero;
    uint64_t cycles;
    uint64_t mask; /* all ones, unless the counter has fewer than 64 bits */
};

static inline int64_t trace_clock_time(const struct trace_clock *clock, uint64_t counter)
{
    counter = clock->cycles + ((counter - clock->cycles) & clock->mask);
    uint64_t time = clock->zero + (uint64_t)((__uint128_t)counter * clock->mult >> clock->shift);
    return time > INT64_MAX ? 0 : (int64_t)time; /* before the clock's zero */
}

struct trace_origin {
    struct machine *machine;
    const struct trace_clock *clock; /* NULL if timestamps are not on the sideband's clock */
    bool timed;                      /* positions are times */
    bool elides_returns;             /* the unit has a return stack */
    uint32_t stream;
    int32_t cpu;          /* or NO_ID */
    int32_t tid;          /* NO_ID unless the buffer follows one thread */
    struct moment buffer; /* `at` is the buffer's position, and `since` the previous buffer's */
};
