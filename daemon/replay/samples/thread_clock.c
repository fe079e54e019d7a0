#include "daemon/replay/samples/thread_clock.h"

uint64_t thread_clock_reach(const struct thread_clock *clock, uint64_t run_time)
{
    const struct clock_span *time_span = &clock->time_span;
    uint64_t wanted = run_time - MIN(run_time, clock->run_time_before);
    if (!time_span->is_measured || wanted == 0)
        return clock->instructions_before + wanted;
    if (wanted > (uint64_t)time_span->span)
        return UINT64_MAX;
    uint64_t span = (uint64_t)time_span->span;
    return clock->instructions_before +
           (uint64_t)(((__uint128_t)wanted * time_span->instructions + span - 1) / span);
}

void thread_clock_set(struct thread_clock *clock, struct clock_span time_span,
                      uint64_t instructions)
{
    int64_t now = thread_clock_read(clock, instructions);
    if (time_span.time != NO_TIME && time_span.time < now) {
        time_span.span -= MIN(time_span.span, now - time_span.time);
        time_span.time = now;
    }
    *clock =
        (struct thread_clock){time_span, instructions, thread_clock_run_time(clock, instructions)};
}

void thread_clock_run_on(struct thread_clock *clock, struct clock_span time_span,
                         uint64_t instructions)
{
    struct thread_clock before = *clock;
    thread_clock_set(clock, time_span, instructions);
    if (before.time_span.is_measured)
        clock->run_time_before =
            before.run_time_before + (uint64_t)(clock->time_span.time - before.time_span.time);
}
