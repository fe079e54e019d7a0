#include "daemon/replay/stack/hooks.h"

#include "daemon/replay/stack/frames.h"

/* Trampolines are written in assembly, and those of stripped files often have no bounds. */
static bool may_be_trampoline(const struct place *place)
{
    const struct image *image = place_image(place);
    const struct function *function = place_function(place);
    if (place->after_call)
        return false;
    if (!function)
        return !image || image->functions->len > 0;
    /*
     * In the kernel the middle of a function will do too: no unwinder could land there, and BPF's
     * trampolines are entered midway.
     */
    return function->offset == place->offset || !function->is_exact || place->privileged;
}

bool hooks_may_enter(const struct transfer *transfer)
{
    return transfer->block->kind == BLOCK_RETURN && transfer->block->is_plain_return &&
           may_be_trampoline(&transfer->to);
}

bool hooks_may_take_longjmp(const struct stack *stack, const struct place *target)
{
    return stack->has_hooks && !place_function(target) && may_be_trampoline(target);
}

/* Whether the place could be in the middle of a function that has a frame. */
static bool may_be_in_caller(const struct stack *stack, const struct place *place)
{
    if (!place_function(place)) {
        struct place site = frame_site(stack->top);
        return place_image(place) && site.dso == place->dso && !place_function(&site);
    }
    if (place_starts_function(place))
        return false;
    for (const struct stack_frame *frame = stack->top; frame > stack->frames; frame--) {
        struct place site = frame_site(frame);
        if (frame_has_place(frame) && places_share_function(place, &site))
            return true;
    }
    return false;
}

bool hooks_enter(struct stack *stack, const struct transfer *transfer)
{
    struct stack_frame *top = stack->top;
    const struct place *target = &transfer->to;
    /*
     * A trampoline that leads to another sets the address itself, so the return need not be plain.
     */
    bool may_enter = top->is_hooked
                         ? transfer->block->kind == BLOCK_RETURN && may_be_trampoline(target)
                         : top->kind == FRAME_CALL && hooks_may_enter(transfer);
    if (!may_enter || may_be_in_caller(stack, target))
        return false;
    top->is_hooked = stack->has_hooks = true;
    return true;
}

/* The page in which a probe runs its instruction is as a rule missing, which leaves a hole. */
static struct stack_frame *skip_hole(const struct stack *stack, struct stack_frame *frame)
{
    return frame > stack->frames && frame->kind == FRAME_HOLE ? frame - 1 : frame;
}

bool hooks_leave(struct stack *stack, const struct place *target)
{
    struct stack_frame *signal = skip_hole(stack, stack->top);
    if (!frame_is_signal(signal))
        return false;
    struct stack_frame *call = skip_hole(stack, signal - 1);
    if (!call->is_hooked || !frame_returns_to(call, target))
        return false;
    frames_pop_through(stack, call);
    return true;
}

/* Whether the kernel has run the probed instruction, and goes on at it or just after it. */
static bool ends_step(const struct stack_frame *probe, const struct place *target)
{
    uint64_t distance = target->ip - probe->resume.ip;
    return probe->kind == FRAME_SIGNAL && probe->call_size == 0 &&
           distance <= arch_of(probe->resume.mode)->max_instruction_size;
}

bool hooks_end_probe(struct stack *stack, struct stack_frame *exception, const struct place *target)
{
    if (exception->call_size > 0)
        return false;
    struct stack_frame *below = skip_hole(stack, exception - 1);
    if (frame_returns_to(below, target) || (below < exception - 1 && ends_step(below, target))) {
        frames_pop_through(stack, below);
        return true;
    }
    /* The kernel has no signals, so this is the way on to another trampoline. */
    if (target->privileged && exception[-1].is_hooked && place_starts_function(target)) {
        frames_pop_through(stack, exception);
        return true;
    }
    return false;
}
