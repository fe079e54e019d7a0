#include "daemon/replay/stack/personalities.h"

#include "daemon/replay/stack/frames.h"

/* NULL unless the code at the place picks its own pads. */
static const struct catch_range *catch_range_at(const struct place *place)
{
    const struct image *image = place_image(place);
    return image ? image_catch_range_at(image, place->offset) : NULL;
}

bool personalities_must_see(const struct transfer *transfer)
{
    const struct place *target = &transfer->to;
    if (transfer->block->kind == BLOCK_CALL) {
        const struct function *function = place_function(target);
        return function && function->is_personality;
    }
    const struct catch_range *code = catch_range_at(target);
    return code && !target->after_call && code != catch_range_at(&transfer->from);
}

/*
 * The unwinder goes through the frames twice, first to search and then to unwind, and as a rule in
 * two functions. Only the second pass counts, so a new caller starts the count again.
 */
static void count_call(struct stack *stack)
{
    struct unwinding *unwinding = &stack->unwinding;
    if (unwinding->caller != stack->top->resume.ip)
        *unwinding = (struct unwinding){.caller = stack->top->resume.ip,
                                        .follows_search = unwinding->frames > 0};
    unwinding->frames++;
}

/* Unwinds through `count` frames of code that picks its own pads. */
static bool land(struct stack *stack, const struct place *target, uint32_t count)
{
    struct stack_frame *frame = stack->top;
    for (; frame_has_place(frame) && !frame_is_exception(frame); frame--) {
        struct place site = frame_site(frame);
        const struct catch_range *code = catch_range_at(&site);
        if (!code || --count > 0)
            continue;
        if (code != catch_range_at(target))
            break;
        frames_pop_through(stack, frame);
        return true;
    }
    if (frame != stack->frames)
        return false;
    frames_forget(stack, target->privileged); /* it lands in a frame that was not seen */
    return true;
}

bool personalities_branch(struct stack *stack, const struct transfer *transfer)
{
    if (transfer->block->kind == BLOCK_CALL) {
        count_call(stack);
        return false;
    }
    struct unwinding unwinding = stack->unwinding;
    stack->unwinding = (struct unwinding){0};
    /* If one function makes both passes, an even count may have each frame in it twice. */
    bool is_sure = unwinding.follows_search || unwinding.frames % 2 == 1;
    return is_sure && land(stack, &transfer->to, unwinding.frames);
}
