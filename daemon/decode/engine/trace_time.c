#include "daemon/decode/engine/trace_time.h"

void trace_time_start(struct trace_time *time, const struct trace_origin *origin)
{
    time->origin = origin;
    trace_time_update_moment(time);
}

void trace_time_date_slice(const struct trace_time *time, struct flow_slice *slice)
{
    slice->time = time->origin->timed ? time->moment.at : NO_TIME;
    slice->stamp = trace_time_is_measured(time) ? (uint64_t)time->moment.at : time->counter;
    slice->position = time->moment.at;
}
