#include "daemon/replay/thread_state.h"

uint64_t stopwatch_reach(const struct stopwatch *watch, uint64_t run_time)
{
    const struct flow_time *time_span = &watch->time_span;
    uint64_t wanted = run_time - MIN(run_time, watch->run_time_before);
    if (!time_span->is_measured || wanted == 0)
        return watch->instructions_before + wanted;
    if (wanted > (uint64_t)time_span->span)
        return UINT64_MAX;
    uint64_t span = (uint64_t)time_span->span;
    return watch->instructions_before +
           (uint64_t)(((__uint128_t)wanted * time_span->instructions + span - 1) / span);
}

void stopwatch_set(struct stopwatch *watch, struct flow_time time_span, uint64_t instructions)
{
    int64_t now = stopwatch_read(watch, instructions);
    if (time_span.time != NO_TIME && time_span.time < now) {
        time_span.span -= MIN(time_span.span, now - time_span.time);
        time_span.time = now;
    }
    *watch = (struct stopwatch){time_span, instructions, stopwatch_run_time(watch, instructions)};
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
