#include "daemon/replay/thread_state.h"

uint64_t stopwatch_reach(const struct stopwatch *watch, uint64_t run_time)
{
    const struct flow_time *stretch = &watch->stretch;
    uint64_t wanted = run_time - MIN(run_time, watch->run_time_before);
    if (!stretch->is_measured || wanted == 0)
        return watch->instructions_before + wanted;
    if (wanted > (uint64_t)stretch->span)
        return UINT64_MAX;
    uint64_t span = (uint64_t)stretch->span;
    return watch->instructions_before +
           (uint64_t)(((__uint128_t)wanted * stretch->instructions + span - 1) / span);
}

void stopwatch_set(struct stopwatch *watch, struct flow_time stretch, uint64_t instructions)
{
    int64_t now = stopwatch_read(watch, instructions);
    if (stretch.time != NO_TIME && stretch.time < now) {
        stretch.span -= MIN(stretch.span, now - stretch.time);
        stretch.time = now;
    }
    *watch = (struct stopwatch){stretch, instructions, stopwatch_run_time(watch, instructions)};
}

struct stack_snapshot stack_snapshot_take(const struct thread_state *state, const struct place *top)
{
    struct stack_snapshot snapshot = {
        .chain = g_array_new(false, false, sizeof(struct place)),
        .comm = state->comm,
        .cpu = state->cpu,
        .time = thread_state_time(state),
    };
    uint32_t depth = stack_depth(&state->stack);
    struct place *places = (struct place *)g_array_set_size(snapshot.chain, depth + 1)->data;
    places[0] = *top;
    g_array_set_size(snapshot.chain,
                     1 + stack_unwind(&state->stack, places + 1, depth, &snapshot.rooted));
    return snapshot;
}

struct stack_snapshot stack_snapshot_copy(const struct stack_snapshot *snapshot)
{
    struct stack_snapshot copy = *snapshot;
    if (copy.chain)
        g_array_ref(copy.chain);
    return copy;
}

void stack_snapshot_clear(struct stack_snapshot *snapshot)
{
    g_clear_pointer(&snapshot->chain, g_array_unref);
}
