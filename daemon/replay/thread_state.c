#include "daemon/replay/thread_state.h"

uint64_t thread_clock_reach(const struct thread_clock *clock, uint64_t run_time)
{
    const struct flow_time *time_span = &clock->time_span;
    uint64_t wanted = run_time - MIN(run_time, clock->run_time_before);
    if (!time_span->is_measured || wanted == 0)
        return clock->instructions_before + wanted;
    if (wanted > (uint64_t)time_span->span)
        return UINT64_MAX;
    uint64_t span = (uint64_t)time_span->span;
    return clock->instructions_before +
           (uint64_t)(((__uint128_t)wanted * time_span->instructions + span - 1) / span);
}

void thread_clock_set(struct thread_clock *clock, struct flow_time time_span, uint64_t instructions)
{
    int64_t now = thread_clock_read(clock, instructions);
    if (time_span.time != NO_TIME && time_span.time < now) {
        time_span.span -= MIN(time_span.span, now - time_span.time);
        time_span.time = now;
    }
    *clock =
        (struct thread_clock){time_span, instructions, thread_clock_run_time(clock, instructions)};
}

struct saved_stack saved_stack_take(const struct thread_state *state, const struct place *top)
{
    struct saved_stack saved = {
        .chain = g_array_new(false, false, sizeof(struct place)),
        .comm = state->comm,
        .cpu = state->cpu,
        .time = thread_state_time(state),
    };
    uint32_t depth = stack_depth(&state->stack);
    struct place *places = (struct place *)g_array_set_size(saved.chain, depth + 1)->data;
    places[0] = *top;
    g_array_set_size(saved.chain,
                     1 + stack_unwind(&state->stack, places + 1, depth, &saved.rooted));
    return saved;
}

struct saved_stack saved_stack_copy(const struct saved_stack *saved)
{
    struct saved_stack copy = *saved;
    if (copy.chain)
        g_array_ref(copy.chain);
    return copy;
}

void saved_stack_clear(struct saved_stack *saved)
{
    g_clear_pointer(&saved->chain, g_array_unref);
}
