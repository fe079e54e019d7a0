#include "daemon/capture/wall_clock.h"

#include "proto/time_units.h"

void wall_clock_set(struct wall_clock *clock, int64_t position, int64_t time)
{
    *clock = (struct wall_clock){true, position, time, time};
}

void wall_clock_note_arrival(struct wall_clock *clock, int64_t position)
{
    if (clock->is_from_agent || position < clock->position)
        return;
    clock->position = position;
    clock->time = unix_nanoseconds_now();
    clock->first_time = clock->first_time ?: clock->time;
}

static int64_t time_at(const struct wall_clock *clock, int64_t position)
{
    __int128 time = (__int128)clock->time + position - clock->position;
    return (int64_t)CLAMP(time, 0, INT64_MAX);
}

bool wall_clock_date(const struct wall_clock *clock, const struct decoded_span *span, bool is_timed,
                     int64_t *from, int64_t *to)
{
    bool has_span = is_timed && decoded_span_is_known(span);
    *from = has_span ? time_at(clock, span->first) : MIN(clock->first_time, clock->time);
    *to = has_span ? time_at(clock, span->last) : clock->time;
    return clock->time > 0 && span->has_dealt;
}

bool wall_clock_read(const struct wall_clock *clock, int64_t *position, int64_t *time)
{
    *position = clock->position;
    *time = clock->time;
    return clock->time > 0;
}
