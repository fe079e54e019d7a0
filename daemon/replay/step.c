#include "daemon/replay/step.h"

struct fork_stack *fork_stack_new(void)
{
    return g_atomic_rc_box_new0(struct fork_stack);
}

static void clear_fork_stack(void *fork_stack)
{
    g_clear_pointer(&((struct fork_stack *)fork_stack)->frames, g_array_unref);
}

void fork_stack_release(struct fork_stack *fork_stack)
{
    g_atomic_rc_box_release_full(fork_stack, clear_fork_stack);
}

void step_clear(struct step *step)
{
    g_clear_pointer(&step->fork_stack, fork_stack_release);
    g_clear_pointer(&step->sample, unwound_release);
    g_clear_pointer(&step->saved, saved_replay_release);
}
