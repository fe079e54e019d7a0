#include "daemon/replay/stack/stack_copy.h"

#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/parked.h"

struct stack_copy stack_copy_of(const struct stack *stack)
{
    struct stack_copy copy = {
        .context = stack->context,
        .is_new_thread = stack->is_new_thread,
        .just_forked = stack->just_forked,
        .just_execed = stack->just_execed,
        .has_run_user_code = stack->has_run_user_code,
        .has_hooks = stack->has_hooks,
        .knows_all_stacks = stack->knows_all_stacks,
        .unwinding = stack->unwinding,
    };
    array_add_all(&copy.frames, stack->frames, stack_depth(stack) + 1, sizeof *stack->frames);
    parked_copy_all(stack, &copy);
    return copy;
}

void stack_copy_clear(struct stack_copy *copy)
{
    GArray **arrays[] = {&copy->frames, &copy->parked, &copy->parked_frames, &copy->alternatives,
                         &copy->merged_away};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_clear_pointer(arrays[i], g_array_unref);
}

size_t stack_copy_size(const struct stack_copy *copy)
{
    return array_bytes(copy->frames) + array_bytes(copy->parked) +
           array_bytes(copy->parked_frames) + array_bytes(copy->alternatives) +
           array_bytes(copy->merged_away);
}

void stack_copy_list_contexts(struct stack_copy *copy, GPtrArray *contexts)
{
    g_ptr_array_add(contexts, &copy->context);
    ARRAY_FOR_EACH(struct stack_frame, frame, copy->frames)
        g_ptr_array_add(contexts, &frame->context);
    ARRAY_FOR_EACH(struct stack_frame, frame, copy->parked_frames)
        g_ptr_array_add(contexts, &frame->context);
}

/* It may be from a daemon with a higher limit, and each switch searches all the parked frames. */
static void restore_parked(struct stack *stack, const struct stack_copy *copy)
{
    ARRAY_FOR_EACH(const struct parked_copy, parked, copy->parked) {
        if (parked->frame_count - 1 <= stack->max_depth)
            continue;
        if (stack->frames->kind == FRAME_CHOICE)
            stack->frames->kind = FRAME_HOLE;
        stack->knows_all_stacks = false;
        stack->overflows++;
        return;
    }
    parked_restore(stack, copy);
}

void stack_restore(struct stack *stack, const struct stack_copy *copy)
{
    const struct stack_frame *frames = (const void *)copy->frames->data;
    stack->frames[0] = frames[0];
    for (guint i = 1; i < copy->frames->len; i++) {
        stack->context = stack->overflows == 0 ? frames[i].context : NO_CONTEXT;
        frames_push(stack, frames[i]);
    }
    stack->context = stack->overflows == 0 ? copy->context : NO_CONTEXT;
    stack->is_new_thread = copy->is_new_thread;
    stack->just_forked = copy->just_forked;
    stack->just_execed = copy->just_execed;
    stack->has_run_user_code = copy->has_run_user_code;
    stack->has_hooks = copy->has_hooks;
    stack->knows_all_stacks = copy->knows_all_stacks;
    stack->unwinding = copy->unwinding;
    restore_parked(stack, copy);
}

/* The rules walk down a stack until they meet a frame that has no place, or is not the kernel's. */
bool stack_frames_are_valid(const struct stack_frame *frames, size_t count, uint32_t context_end)
{
    if (count == 0 || frame_has_place(frames) || frames->resume.privileged)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (frames[i].context >= context_end || (i > 0 && frames[i].kind > FRAME_HOLE))
            return false;
        /* A rule that found its target in the bottom frame would pop that. */
        if (!frame_has_place(&frames[i]) && frames[i].resume.dso)
            return false;
    }
    return true;
}

static bool are_parked_valid(const struct stack_copy *copy, uint32_t context_end)
{
    size_t first = 0;
    ARRAY_FOR_EACH(const struct parked_copy, parked, copy->parked) {
        if (parked->frame_count == 0 || (parked->is_parked && parked->copies == 0) ||
            parked->frame_count > array_length(copy->parked_frames) - first)
            return false;
        const struct stack_frame *frames =
            &g_array_index(copy->parked_frames, struct stack_frame, first);
        if (!stack_frames_are_valid(frames, parked->frame_count, context_end) ||
            frames->kind == FRAME_CHOICE)
            return false;
        first += parked->frame_count;
    }
    return first == array_length(copy->parked_frames) && parked_copy_fits(copy);
}

bool stack_copy_is_valid(const struct stack_copy *copy, uint32_t context_end)
{
    if (!copy->frames || copy->context >= context_end || !are_parked_valid(copy, context_end))
        return false;
    const struct stack_frame *frames = (const void *)copy->frames->data;
    ARRAY_FOR_EACH(const struct alternative_copy, alternative, copy->alternatives) {
        if (alternative->parked >= array_length(copy->parked) || alternative->frame_count == 0 ||
            alternative->frame_count >
                g_array_index(copy->parked, struct parked_copy, alternative->parked).frame_count)
            return false;
    }
    return stack_frames_are_valid(frames, copy->frames->len, context_end) &&
           (frames->kind == FRAME_CHOICE) == (copy->alternatives != NULL);
}
