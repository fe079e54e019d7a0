#include "daemon/replay/samples/thread_state.h"

struct saved_stack thread_state_save_stack(const struct thread_state *state,
                                           const struct place *top)
{
    struct saved_stack saved = {
        .chain = g_array_new(false, false, sizeof(struct place)),
        .comm = state->origin.comm,
        .cpu = state->origin.cpu,
        .time = thread_state_time(state),
    };
    uint32_t depth = stack_depth(&state->stack);
    struct place *places = (struct place *)g_array_set_size(saved.chain, depth + 1)->data;
    places[0] = *top;
    g_array_set_size(saved.chain,
                     1 + stack_unwind(&state->stack, places + 1, depth, &saved.rooted));
    return saved;
}
