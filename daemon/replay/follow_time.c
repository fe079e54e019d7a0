#include "daemon/replay/follow_time.h"

static void set_span(struct follow_state *follow, struct clock_span span, uint64_t instructions)
{
    struct thread_state *state = &follow->state;
    int64_t earlier = state->clock.time_span.time;
    bool has_run = instructions > state->clock.instructions_before;
    thread_clock_set(&state->clock, span, instructions);
    sampler_update_time(&follow->sampler);
    if (pending_samples_next_time(&follow->pending_samples) == POSITION_NEVER)
        return;
    /*
     * Times are estimates, so a stack sample is kept until one more span of time has passed. That
     * span must have run user code: the sample was taken in an interrupt, and its instruction runs
     * only after the interrupt returns.
     */
    bool has_run_user_code =
        has_run && follow->phase == PHASE_IN_CODE && !follow->last_code->linked.code.privileged;
    if (span.is_measured && has_run_user_code)
        pending_samples_drop_through(&follow->pending_samples, earlier - 1);
    pending_samples_set_time(&follow->pending_samples, span);
}

void follow_time_set(struct follow_state *follow, struct clock_span span)
{
    set_span(follow, span, follow->state.instructions);
}

static int64_t awaited_time(const struct follow_state *follow)
{
    int64_t sample_time = pending_samples_next_time(&follow->pending_samples);
    return MIN(MIN(follow->sampler.next_time, follow->observers.next_time), sample_time);
}

static bool is_awaited(const struct flow_stamp *stamp, int64_t time)
{
    return time != POSITION_NEVER && clock_span_is_near(follow_time_span(stamp, true), time);
}

void follow_time_pass_stamps(struct follow_state *follow, struct time_cursor *cursor,
                             uint32_t words)
{
    uint32_t instructions = (uint32_t)(follow->state.instructions - cursor->base);
    const struct flow_stamp *last = cursor->stamp;
    if (cursor->ahead->words <= words && cursor->ahead->instructions <= instructions)
        last = MAX(last, cursor->ahead);
    while (last[1].words <= words && last[1].instructions <= instructions)
        last++;
    int64_t time = awaited_time(follow);
    if (time == POSITION_NEVER && last > cursor->stamp)
        cursor->stamp = last - 1;
    while (cursor->stamp < last) {
        const struct flow_stamp *stamp = ++cursor->stamp;
        if (stamp == last || is_awaited(stamp, time))
            set_span(follow, follow_time_span(stamp, true), cursor->base + stamp->instructions);
    }
}

uint32_t follow_time_find_awaited(const struct follow_state *follow,
                                  const struct time_cursor *cursor, uint32_t end)
{
    int64_t time = awaited_time(follow);
    if (time == POSITION_NEVER)
        return end;
    for (const struct flow_stamp *stamp = cursor->stamp + 1; stamp->words <= end; stamp++) {
        if (is_awaited(stamp, time))
            return stamp->words - 1;
    }
    return end;
}
