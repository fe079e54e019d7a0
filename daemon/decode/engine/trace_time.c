#include "daemon/decode/engine/trace_time.h"

/* No trace is later than its buffer's horizon, so a damaged timestamp cannot be either. */
int64_t trace_time_of(const struct trace_time *time, uint64_t counter)
{
    return MIN(trace_clock_time(time->origin->clock, counter), time->origin->buffer.horizon);
}

static void update_moment(struct trace_time *time)
{
    time->moment = time->origin->buffer;
    if (trace_time_is_measured(time))
        time->moment.at = time->moment.since = trace_time_of(time, time->counter);
}

void trace_time_start(struct trace_time *time, const struct trace_origin *origin)
{
    time->origin = origin;
    update_moment(time);
}

bool trace_time_move_to(struct trace_time *time, uint64_t counter, int64_t changes)
{
    struct moment before = time->moment;
    time->counter = counter;
    time->is_outdated = false;
    update_moment(time);
    bool only_moved_on = before.since == before.at && time->moment.at >= before.at;
    return trace_time_is_measured(time) && (!only_moved_on || time->moment.at >= changes);
}

void trace_time_date_slice(const struct trace_time *time, struct flow_slice *slice)
{
    slice->time = time->origin->timed ? time->moment.at : NO_TIME;
    slice->stamp = trace_time_is_measured(time) ? (uint64_t)time->moment.at : time->counter;
    slice->position = time->moment.at;
}
