#include "daemon/replay/follow_time.h"

enum {
    STAMP_STRIDE = 16 /* a search among dense stamps first takes this many at a time */
};

static void set_span(struct follow_state *follow, struct clock_span span, uint64_t instructions,
                     bool has_kept_running)
{
    struct thread_state *state = &follow->state;
    int64_t earlier = state->clock.time_span.time;
    bool has_run = instructions > state->clock.instructions_before;
    (has_kept_running ? thread_clock_run_on : thread_clock_set)(&state->clock, span, instructions);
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
    set_span(follow, span, follow->state.instructions, false);
}

static int64_t awaited_time(const struct follow_state *follow)
{
    int64_t sample_time = pending_samples_next_time(&follow->pending_samples);
    return MIN(MIN(follow->sampler.next_time, follow->scope.next_time), sample_time);
}

static bool is_awaited(const struct flow_stamp *stamp, int64_t time)
{
    return time != POSITION_NEVER && clock_span_is_near(follow_time_span(stamp, true), time);
}

static bool has_passed(const struct flow_stamp *stamp, uint32_t words, uint32_t instructions)
{
    return stamp->words <= words && stamp->instructions <= instructions;
}

static const struct flow_stamp *find_last_passed(const struct time_cursor *cursor, uint32_t words,
                                                 uint32_t instructions)
{
    const struct flow_stamp *last = cursor->stamp;
    if (has_passed(cursor->ahead, words, instructions))
        last = MAX(last, cursor->ahead);
    while (cursor->ahead - last > STAMP_STRIDE &&
           has_passed(last + STAMP_STRIDE, words, instructions))
        last += STAMP_STRIDE;
    while (has_passed(last + 1, words, instructions))
        last++;
    return last;
}

void follow_time_pass_stamps(struct follow_state *follow, struct time_cursor *cursor,
                             uint32_t words)
{
    const struct flow_stamp *last =
        find_last_passed(cursor, words, (uint32_t)(follow->state.instructions - cursor->base));
    int64_t time = awaited_time(follow);
    while (cursor->stamp < last) {
        /* The thread's time on a CPU is measured from the first timestamp, so that one matters. */
        bool is_first = !follow->state.clock.time_span.is_measured;
        const struct flow_stamp *stamp = cursor->stamp =
            time == POSITION_NEVER && !is_first ? last : cursor->stamp + 1;
        if (stamp == last || is_first || is_awaited(stamp, time))
            set_span(follow, follow_time_span(stamp, true), cursor->base + stamp->instructions,
                     true);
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
