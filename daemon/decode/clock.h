/* Turns a trace timestamp into a time on the sideband's clock. Any thread may call. */
#pragma once

#include <stdint.h>

struct trace_clock {
    uint64_t shift; /* below 64 */
    uint64_t mult;
    uint64_t zero;
    uint64_t cycles;
    uint64_t mask; /* all ones, unless the counter is short */
};

static inline int64_t trace_clock_time(const struct trace_clock *clock, uint64_t counter)
{
    counter = clock->cycles + ((counter - clock->cycles) & clock->mask);
    uint64_t time = clock->zero + (uint64_t)((__uint128_t)counter * clock->mult >> clock->shift);
    return time > INT64_MAX ? 0 : (int64_t)time; /* before the clock's zero */
}
