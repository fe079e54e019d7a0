#include "daemon/replay/stack/branches.h"

#include "daemon/replay/stack/exceptions.h"
#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/goroutines.h"
#include "daemon/replay/stack/hooks.h"
#include "daemon/replay/stack/parked.h"
#include "daemon/replay/stack/personalities.h"

static bool is_landing_pad(const struct place *place)
{
    const struct image *image = place_image(place);
    return image && image_is_landing_pad(image, place->offset);
}

/* Such a call only reads the program counter, and so adds no frame. */
static bool calls_next_instruction(const struct transfer *transfer)
{
    return !transfer->block->indirect &&
           transfer->to.ip == transfer->from.ip + transfer->block->last_size &&
           !place_starts_function(&transfer->to);
}

/* A call into the middle of its own function may be only a far jump. */
static bool calls_into_itself(const struct transfer *transfer)
{
    return places_share_function(&transfer->from, &transfer->to) &&
           place_function(&transfer->to)->is_exact && !place_starts_function(&transfer->to);
}

/*
 * A landing pad often follows the call that starts the unwinder, so landing can look like a return.
 */
static enum effect classify_return(const struct transfer *transfer)
{
    return is_landing_pad(&transfer->to) ? EFFECT_DEPENDS : EFFECT_RETURN;
}

/*
 * Tail calls, PLT stubs, veneers and jumps by a table make no return address, and change nothing.
 * But an indirect jump to just after a call can be a return, or a longjmp.
 */
static enum effect classify_jump(const struct transfer *transfer)
{
    const struct block *block = transfer->block;
    if (!block->indirect)
        return EFFECT_NONE;
    if (block->switches_stack)
        return EFFECT_DEPENDS;
    if (block->may_be_return && transfer->to.after_call)
        return classify_return(transfer);
    if (places_share_function(&transfer->from, &transfer->to) ||
        place_starts_function(&transfer->to))
        return EFFECT_NONE;
    if (is_landing_pad(&transfer->to))
        return EFFECT_DEPENDS;
    /* Where no bounds are known, such a jump within an image is most likely by a table. */
    bool is_unbounded = transfer->from.dso == transfer->to.dso && transfer->to.dso &&
                        !place_function(&transfer->from) && !place_function(&transfer->to);
    return transfer->to.after_call && !is_unbounded ? EFFECT_RETURN : EFFECT_NONE;
}

static enum effect classify(const struct transfer *transfer)
{
    const struct block *block = transfer->block;
    if (transfer->from.privileged != transfer->to.privileged)
        return EFFECT_DEPENDS;
    switch (block->kind) {
    case BLOCK_CALL:
        if (calls_next_instruction(transfer))
            return EFFECT_NONE;
        return calls_into_itself(transfer) ? EFFECT_DEPENDS : EFFECT_CALL;
    case BLOCK_JUMP:
        return classify_jump(transfer);
    case BLOCK_RETURN:
        return block->switches_stack ? EFFECT_DEPENDS : classify_return(transfer);
    default:
        return EFFECT_DEPENDS;
    }
}

enum effect stack_classify(const struct transfer *transfer)
{
    if (goroutines_concern(transfer) || personalities_concern(transfer))
        return EFFECT_DEPENDS;
    return classify(transfer);
}

void branches_call(struct stack *stack, const struct transfer *transfer)
{
    /*
     * A forked child whose first call is through a pointer was given a stack of its own, as by
     * clone(), and is starting its function on it.
     */
    if (stack->just_forked && !transfer->from.privileged && transfer->block->indirect)
        frames_restart(stack, FRAME_ROOT);
    struct stack_frame frame = {
        .resume = place_moved(transfer->from, transfer->block->last_size),
        .kind = calls_into_itself(transfer) ? FRAME_LOCAL_CALL : FRAME_CALL,
        .call_size = transfer->block->last_size,
    };
    frame.resume.is_return_address = true;
    /* Some compilers use calls for far jumps. In a loop their frames would pile up. */
    for (struct stack_frame *old = stack->top;
         frame.kind == FRAME_LOCAL_CALL && old->kind == FRAME_LOCAL_CALL; old--) {
        if (old->resume.ip == frame.resume.ip) {
            frames_pop_through(stack, old);
            break;
        }
    }
    frames_push(stack, frame);
}

bool branches_leave_hole(struct stack *stack, const struct place *target)
{
    bool returns = stack->top > stack->frames && frame_returns_to(stack->top - 1, target);
    if (returns)
        frames_pop_through(stack, stack->top - 1);
    return returns;
}

/* A branch cannot unwind past the exception that the running code handles. */
static bool is_reachable(const struct stack *stack, const struct stack_frame *frame)
{
    return frame > stack->frames && !frame_is_exception(frame);
}

bool branches_land(struct stack *stack, const struct place *target)
{
    if (!is_landing_pad(target))
        return false;
    stack->unwinding = (struct unwinding){0};
    for (struct stack_frame *frame = stack->top; is_reachable(stack, frame); frame--) {
        if (frame_has_landing_pad(frame, target)) {
            frames_pop_through(stack, frame);
            return true;
        }
    }
    if (stack->frames->kind != FRAME_HOLE && stack->frames->kind != FRAME_CHOICE)
        return false;
    frames_forget(stack, target->privileged); /* the pad belongs to a frame that was not seen */
    return true;
}

/* For a return that skips frames: the frame that it returns to, or NULL if none or several fit. */
static struct stack_frame *find_skipped_to(const struct stack *stack, const struct place *target)
{
    struct stack_frame *frame = stack->top;
    while (frame->kind == FRAME_LOCAL_CALL && !frame_returns_to(frame, target))
        frame--;
    if (frame_returns_to(frame, target))
        return frame;
    struct stack_frame *found = NULL;
    for (frame = stack->top; is_reachable(stack, frame) && frame->kind != FRAME_HOLE; frame--) {
        if (!frame_returns_to(frame, target))
            continue;
        if (frame == stack->top - 1) /* a thunk that returns for its caller */
            return frame;
        if (found)
            return NULL;
        found = frame;
    }
    return found;
}

void branches_jump_far(struct stack *stack, const struct transfer *transfer)
{
    if (!transfer->to.privileged) {
        parked_switch(stack, transfer);
        return;
    }
    /* A new thread's first switch of stacks leads to where the kernel starts it. */
    bool starts_afresh = transfer->block && transfer->block->switches_stack &&
                         place_starts_function(&transfer->to) && stack->is_one_thread;
    frames_forget(stack, true);
    if (starts_afresh && stack->top > stack->frames)
        frames_pop_through(stack, stack->top);
    else if (starts_afresh && stack->is_new_thread)
        frames_restart(stack, FRAME_ROOT);
}

/* Takes a branch that comes after the code has loaded the stack pointer from elsewhere. */
static enum outcome switch_stacks(struct stack *stack, const struct transfer *transfer)
{
    /* The kernel switches to the stack of the thread that the trace has already named. */
    if (transfer->to.privileged && stack->is_one_thread &&
        frame_returns_to(stack->top, &transfer->to)) {
        frames_pop_through(stack, stack->top);
        return OUTCOME_RETURNED;
    }
    if (!stack->is_one_thread && transfer->to.privileged)
        stack_lose(stack);
    else if (!branches_land(stack, &transfer->to))
        branches_jump_far(stack, transfer);
    return OUTCOME_UNWOUND;
}

/*
 * A `case` of a switch statement, or a tail-called function, can start just after a call. So a jump
 * that keeps the stack pointer pops no frame, unless it is known to enter the middle of another
 * function.
 */
static bool is_plain_jump(const struct transfer *transfer)
{
    const struct function *function = place_function(&transfer->to);
    return transfer->block->kind == BLOCK_JUMP &&
           (!function || !function->is_exact ||
            places_share_function(&transfer->from, &transfer->to));
}

/* Takes a return that does not lead back to the call in the top frame. */
static enum outcome return_elsewhere(struct stack *stack, const struct transfer *transfer)
{
    if (stack->top->kind == FRAME_CALL && is_plain_jump(transfer))
        return OUTCOME_JUMPED;
    if (hooks_enter(stack, transfer))
        return OUTCOME_DIVERTED;
    struct stack_frame *skipped_to = find_skipped_to(stack, &transfer->to);
    if (skipped_to) {
        frames_pop_through(stack, skipped_to);
        return OUTCOME_RETURNED;
    }
    /*
     * A retpoline returns to a function's start, or into its caller but not after a call. That uses
     * up the frame of the call to the thunk.
     */
    struct place site = frame_site(stack->top);
    bool is_thunk = !transfer->to.after_call && (place_starts_function(&transfer->to) ||
                                                 places_share_function(&site, &transfer->to));
    if (is_thunk && transfer->block->kind == BLOCK_RETURN) {
        frames_pop_through(stack, stack->top);
        return OUTCOME_DIVERTED;
    }
    if (is_plain_jump(transfer) ||
        (places_share_function(&transfer->from, &transfer->to) && !transfer->to.after_call))
        return OUTCOME_JUMPED;
    branches_jump_far(stack, transfer);
    return OUTCOME_UNWOUND;
}

/*
 * Takes a branch that looks like a return. A landing pad wins over a return address that is equal
 * to it.
 */
static enum outcome take_return(struct stack *stack, const struct transfer *transfer)
{
    const struct place *target = &transfer->to;
    struct stack_frame *top = stack->top;
    if (branches_land(stack, target))
        return OUTCOME_UNWOUND;
    if (frame_returns_to(top, target)) {
        frames_pop_through(stack, top);
        return OUTCOME_RETURNED;
    }
    /* KPTI's trampoline makes a call only so that it can enter the kernel by a return. */
    if (frame_is_call(top) && place_is_in_trampoline(&top->resume)) {
        frames_pop_through(stack, top);
        return OUTCOME_DIVERTED;
    }
    if (frame_is_call(top))
        return return_elsewhere(stack, transfer);
    if (hooks_leave(stack, target))
        return OUTCOME_RETURNED;
    if (top->kind == FRAME_HOLE) {
        if (!branches_leave_hole(stack, target))
            frames_push_hole(stack, target->privileged);
    } else if (top->kind == FRAME_CHOICE) {
        if (hooks_may_enter(transfer))
            return OUTCOME_DIVERTED;
        parked_return(stack, target);
    } else if (frame_is_exception(top) && exceptions_resumes(top, target)) {
        frames_pop_through(stack, top); /* some cores end an exception with a plain return */
    } else if (is_plain_jump(transfer)) {
        return OUTCOME_JUMPED;
    } else if (target->after_call) {
        branches_jump_far(stack, transfer);
        return OUTCOME_UNWOUND;
    } else if (frame_is_signal(top)) {
        /* The handler has returned to the trampoline, whose system call ends the signal. */
        top->kind = FRAME_SIGNAL_RETURNING;
        stack->context = NO_CONTEXT;
    } else {
        stack->context = NO_CONTEXT;
    }
    return OUTCOME_RETURNED;
}

static enum outcome take_branch(struct stack *stack, const struct transfer *transfer,
                                enum effect effect)
{
    if (effect == EFFECT_NONE)
        return OUTCOME_JUMPED;
    if (transfer->block->kind == BLOCK_CALL) {
        branches_call(stack, transfer);
        return OUTCOME_CALLED;
    }
    return transfer->block->switches_stack ? switch_stacks(stack, transfer)
                                           : take_return(stack, transfer);
}

/* Takes a branch whose effect is EFFECT_DEPENDS. */
static enum outcome take_unusual_branch(struct stack *stack, const struct transfer *transfer)
{
    /*
     * A microcontroller's scheduler changes tasks by returning from an exception to another stack.
     */
    if (transfer->block->kind == BLOCK_EXCEPTION_RETURN && transfer->block->switches_stack)
        return switch_stacks(stack, transfer);
    if (transfer->block->kind == BLOCK_EXCEPTION_RETURN ||
        (transfer->from.privileged && !transfer->to.privileged))
        return exceptions_return(stack, &transfer->to);
    enum outcome outcome = OUTCOME_UNWOUND;
    if ((goroutines_concern(transfer) && goroutines_branch(stack, transfer, &outcome)) ||
        (personalities_concern(transfer) && personalities_branch(stack, transfer)))
        return outcome;
    /* A branch cannot raise the privilege. It only seems to when the privilege was guessed. */
    struct transfer level = *transfer;
    level.from.privileged = transfer->to.privileged;
    return take_branch(stack, transfer, classify(&level));
}

enum outcome stack_branch(struct stack *stack, const struct transfer *transfer, enum effect effect)
{
    enum outcome outcome = effect == EFFECT_DEPENDS ? take_unusual_branch(stack, transfer)
                                                    : take_branch(stack, transfer, effect);
    if (outcome != OUTCOME_JUMPED && !transfer->from.privileged)
        stack->just_forked = false;
    return outcome;
}
