/*
 * The current time, for the flow writer. It is the trace's last timestamp if the trace has a clock,
 * and otherwise the whole span of the trace's buffer. One worker at a time may use it.
 */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/flow/origin.h"

/* It starts zeroed, and lasts from chunk to chunk. Only its own functions change it. */
struct trace_time {
    const struct trace_origin *origin;
    uint64_t counter;     /* the timestamp; 0 if there has been none */
    bool is_outdated;     /* a gap of unknown length has come since */
    struct moment moment; /* what lookups in the machine go by */
};

/* Call for each chunk. It borrows the origin. */
void trace_time_start(struct trace_time *time, const struct trace_origin *origin);

/* Whether the time comes from a timestamp, and not from the buffer. */
static inline bool trace_time_is_measured(const struct trace_time *time)
{
    return time->origin->clock && time->counter != 0;
}

/*
 * The position that a timestamp stands for. The origin must have a clock. No trace is later than
 * its buffer's horizon, so a damaged timestamp cannot be either.
 */
static inline int64_t trace_time_of(const struct trace_time *time, uint64_t counter)
{
    return MIN(trace_clock_time(time->origin->clock, counter), time->origin->buffer.horizon);
}

static inline void trace_time_update_moment(struct trace_time *time)
{
    time->moment = time->origin->buffer;
    if (trace_time_is_measured(time))
        time->moment.at = time->moment.since = trace_time_of(time, time->counter);
}

/*
 * Takes a new timestamp. Returns true if earlier lookups, which were valid until the position
 * `changes`, must be made again. It is inline because Linux writes one every few instructions.
 */
static inline bool trace_time_move_to(struct trace_time *time, uint64_t counter, int64_t changes)
{
    struct moment before = time->moment;
    time->counter = counter;
    time->is_outdated = false;
    trace_time_update_moment(time);
    bool only_moved_on = before.since == before.at && time->moment.at >= before.at;
    return trace_time_is_measured(time) && (!only_moved_on || time->moment.at >= changes);
}

static inline void trace_time_set_outdated(struct trace_time *time, bool is_outdated)
{
    time->is_outdated = is_outdated;
}

/* Where a timestamp lies in a flow. Both are as in a stamp. */
struct stamp_place {
    uint32_t instructions;
    uint32_t words;
};

/* Some timestamps, of which none goes back. */
struct placed_timestamps {
    size_t count;
    const uint64_t *counters;
    const uint16_t *indexes; /* for each, into `places` */
    const struct stamp_place *places;
};

/*
 * Writes a stamp after `last` for each timestamp that moves the time on, and returns how many.
 * There must be room for all. The origin must have a clock.
 */
size_t trace_time_write_stamps(const struct trace_time *time,
                               const struct placed_timestamps *timestamps, struct flow_stamp *last);

/* Says that the slice begins now. */
void trace_time_date_slice(const struct trace_time *time, struct flow_slice *slice);
