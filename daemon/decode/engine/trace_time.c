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

ALWAYS_INLINE void write_stamp(struct flow_stamp *stamp, int64_t time, struct stamp_place place)
{
    *stamp = (struct flow_stamp){time, place.instructions, place.words};
}

HOT_LOOP size_t trace_time_write_stamps(const struct trace_time *time,
                                        const struct placed_timestamps *timestamps,
                                        struct flow_stamp *last)
{
    const struct placed_timestamps all = *timestamps;
    struct flow_stamp *out = last + 1;
    int64_t latest = last->time;
    struct short_clock clock;
    if (G_LIKELY(make_short_clock(time, all.counters[0], all.counters[all.count - 1], &clock) &&
                 clock.start >= latest)) {
#pragma GCC unroll 4
        for (size_t i = 0; i < all.count; i++) {
            int64_t next = short_clock_time(clock, all.counters[i]);
            write_stamp(out, next, all.places[all.indexes[i]]);
            /* A third of them repeat the time, at random, so those are dropped without a branch. */
            out = (struct flow_stamp *)((char *)out + ((latest - next) >> 63 & sizeof *out));
            latest = next;
        }
    } else {
        for (size_t i = 0; i < all.count; i++) {
            int64_t next = trace_time_of(time, all.counters[i]);
            if (next > out[-1].time)
                write_stamp(out++, next, all.places[all.indexes[i]]);
        }
    }
    return (size_t)(out - last - 1);
}

void trace_time_date_slice(const struct trace_time *time, struct flow_slice *slice)
{
    slice->time = time->origin->timed ? time->moment.at : NO_TIME;
    slice->stamp = trace_time_is_measured(time) ? (uint64_t)time->moment.at : time->counter;
    slice->position = time->moment.at;
}
