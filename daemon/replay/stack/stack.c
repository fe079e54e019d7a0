/* Makes, copies and reads a stack. */
#include "daemon/replay/stack/stack.h"

#include "daemon/replay/stack/exceptions.h"
#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/parked.h"

enum {
    FIRST_CAPACITY = 8
};

void stack_init(struct stack *stack, struct budget *budget, uint32_t max_depth)
{
    *stack = (struct stack){.budget = budget, .max_depth = MAX(max_depth, FIRST_CAPACITY)};
    stack->frames = g_new(struct stack_frame, FIRST_CAPACITY + 1);
    stack->last = stack->frames + FIRST_CAPACITY;
    budget_charge(budget, RESOURCE_PROFILE_BYTES, frames_size(stack));
    frames_restart(stack, FRAME_HOLE);
}

void stack_clear(struct stack *stack)
{
    parked_reset(stack, false);
    budget_give(stack->budget, RESOURCE_PROFILE_BYTES, frames_size(stack));
    g_clear_pointer(&stack->frames, g_free);
}

void stack_list_contexts(struct stack *stack, GPtrArray *contexts)
{
    g_ptr_array_add(contexts, &stack->context);
    for (struct stack_frame *frame = stack->frames; frame <= stack->top; frame++)
        g_ptr_array_add(contexts, &frame->context);
    parked_list_contexts(stack, contexts);
}

GArray *stack_copy_for_child(const struct stack *stack, const struct flow_exception *pending)
{
    const struct stack_frame *user_top = frames_user_top(stack);
    bool is_entering = pending && !pending->resume.privileged;
    struct stack_frame system_call = is_entering ? exceptions_frame(pending) : *user_top;
    if (system_call.kind != FRAME_EXCEPTION || system_call.call_size == 0)
        return NULL;
    GArray *frames = g_array_new(false, false, sizeof(struct stack_frame));
    g_array_append_vals(frames, stack->frames, (guint)(user_top - stack->frames) + is_entering);
    g_array_append_val(frames, system_call);
    return frames;
}

void stack_inherit(struct stack *stack, const GArray *frames)
{
    const struct stack_frame *base = (const void *)frames->data;
    frames_restart(stack, base->kind == FRAME_CHOICE ? FRAME_HOLE : base->kind);
    stack->frames->returned = base->returned;
    parked_reset(stack, false);
    for (guint i = 1; i < frames->len; i++)
        frames_push(stack, base[i]);
    stack->just_forked = stack->has_run_user_code = true;
}

uint32_t stack_unwind(const struct stack *stack, struct place *chain, uint32_t limit, bool *rooted)
{
    uint32_t count = 0;
    bool is_whole = true;
    const struct stack_frame *frame = stack->top;
    for (; frame > stack->frames; frame--) {
        if (frame->kind == FRAME_LOCAL_CALL)
            continue;
        /* The kernel has a stack of its own, so a hole in its frames costs no user frame. */
        if (frame->kind == FRAME_HOLE || frame->kind == FRAME_UNSEEN_EXCEPTION) {
            if (!frame->resume.privileged)
                break;
            is_whole = false;
            while (frame[-1].resume.privileged)
                frame--;
            continue;
        }
        if (count == limit)
            break;
        chain[count++] = frame->resume;
    }
    *rooted = is_whole && frame->kind == FRAME_ROOT;
    return count;
}
