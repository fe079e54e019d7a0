#include "daemon/decode/engine/trace_time.h"

#include "daemon/base/hot_loop.h"

void trace_time_start(struct trace_time *time, const struct trace_origin *origin)
{
    time->origin = origin;
    trace_time_update_moment(time);
}

/* The same as trace_time_of() over a short span, in a third of the instructions. */
struct short_clock {
    int64_t start;
    uint64_t mult;
    uint64_t bias;
    uint64_t shift;
};

static inline int64_t short_clock_time(struct short_clock clock, uint64_t counter)
{
    return (int64_t)((uint64_t)clock.start + ((counter * clock.mult + clock.bias) >> clock.shift));
}

/* Returns false if something wraps round or is cut off between the two counters. */
static bool make_short_clock(const struct trace_time *time, uint64_t first, uint64_t last,
                             struct short_clock *made)
{
    const struct trace_clock *clock = time->origin->clock;
    uint64_t elapsed = (first - clock->cycles) & clock->mask;
    uint64_t fraction = (clock->cycles + elapsed) * clock->mult % (UINT64_C(1) << clock->shift);
    *made = (struct short_clock){trace_time_of(time, first), clock->mult,
                                 fraction - first * clock->mult, clock->shift};
    return (clock->mask & (clock->mask + 1)) == 0 && last - first <= clock->mask - elapsed &&
           (__uint128_t)(last - first) * clock->mult + fraction <= INT64_MAX &&
           short_clock_time(*made, last) == trace_time_of(time, last);
}

/* A third of them repeat the time, at random, so those are dropped without a branch. */
ALWAYS_INLINE struct flow_stamp *write_stamp(struct flow_stamp *out, int64_t *latest, int64_t time,
                                             size_t index)
{
    out->time = time;
    out->words = (uint32_t)index;
    out += time > *latest;
    *latest = MAX(*latest, time);
    return out;
}

HOT_LOOP size_t trace_time_write_stamps(const struct trace_time *time, const uint64_t *counters,
                                        size_t count, struct flow_stamp *last)
{
    struct flow_stamp *out = last + 1;
    int64_t latest = last->time;
    struct short_clock clock;
    if (G_LIKELY(make_short_clock(time, counters[0], counters[count - 1], &clock))) {
#pragma GCC unroll 2
        for (size_t i = 0; i < count; i++)
            out = write_stamp(out, &latest, short_clock_time(clock, counters[i]), i);
    } else {
        for (size_t i = 0; i < count; i++)
            out = write_stamp(out, &latest, trace_time_of(time, counters[i]), i);
    }
    return (size_t)(out - last - 1);
}

void trace_time_date_slice(const struct trace_time *time, struct flow_slice *slice)
{
    slice->time = time->origin->timed ? time->moment.at : NO_TIME;
    slice->stamp = trace_time_is_measured(time) ? (uint64_t)time->moment.at : time->counter;
    slice->position = time->moment.at;
}
