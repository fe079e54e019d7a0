#include "daemon/replay/stack/pauses.h"

#include "daemon/replay/stack/branches.h"
#include "daemon/replay/stack/exceptions.h"
#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/parked.h"

static void forget(struct stack *stack, bool privileged)
{
    if (privileged)
        frames_forget(stack, true);
    else
        stack_lose(stack);
}

void stack_enter_missing_code(struct stack *stack, const struct place *place, bool hides_more)
{
    struct stack_frame *top = stack->top;
    /* KPTI's trampoline leaves no frame. */
    if (place_is_in_trampoline(place))
        return;
    /*
     * The trace will not show this exception's return to the kernel, so its frame would stay for
     * ever.
     */
    if (top->kind == FRAME_EXCEPTION && top->resume.privileged)
        frames_pop_through(stack, top);
    if (hides_more)
        forget(stack, place->privileged);
    else
        frames_push_hole(stack, place->privileged);
    stack->just_forked &= place->privileged;
}

/* The thread left the trace in user mode, and is seen again in the kernel. */
static enum outcome enter_kernel_unseen(struct stack *stack, const struct departure *departure)
{
    if (departure->how == LEFT_IN_CODE && departure->next.ip != 0)
        frames_push(stack, (struct stack_frame){
                               .resume = departure->next,
                               .kind = FRAME_UNSEEN_EXCEPTION,
                               .is_async = true,
                           });
    else if (departure->how != LEFT_BY_EXCEPTION && stack->has_run_user_code)
        stack_lose(stack);
    frames_push_hole(stack, true);
    return OUTCOME_UNWOUND;
}

/*
 * The thread has run code that it entered by a branch, and that is missing or outside the traced
 * ranges. That code has now returned, thrown, called back or jumped to the target.
 */
static enum outcome return_from_unseen(struct stack *stack, const struct place *target,
                                       bool from_missing)
{
    frames_push_hole(stack, target->privileged);
    if (branches_land(stack, target))
        return OUTCOME_UNWOUND;
    if (branches_leave_hole(stack, target))
        return OUTCOME_RETURNED;
    if (place_starts_function(target))
        return OUTCOME_CALLED;
    /* Missing code hides only its own calls, so the frames below it are sound. */
    if (from_missing && !place_function(target) && !target->after_call)
        return OUTCOME_CALLED;
    if (from_missing && target->after_call && stack->top > stack->frames)
        branches_jump_far(stack, &(struct transfer){.to = *target});
    else
        forget(stack, target->privileged);
    return OUTCOME_UNWOUND;
}

/*
 * The thread left by a branch whose target was not seen. If `target` is where that branch leads, it
 * is taken as usual. Otherwise it led into untraced code, from which the thread now comes back.
 */
static enum outcome resume_after_branch(struct stack *stack, const struct departure *departure,
                                        const struct place *target)
{
    struct transfer transfer = departure->branch;
    const struct block *block = transfer.block;
    transfer.to = *target;
    bool is_its_return = frame_returns_to(stack->top, target);
    bool may_return = block->kind == BLOCK_RETURN && !block->switches_stack;
    if (target->ip == departure->next.ip || (may_return && is_its_return))
        return stack_branch(stack, &transfer, stack_classify(&transfer));
    if (block->switches_stack || (block->kind == BLOCK_RETURN && stack->top->kind != FRAME_HOLE &&
                                  !frame_is_call(stack->top) && !frame_is_signal(stack->top))) {
        forget(stack, target->privileged);
        return OUTCOME_UNWOUND;
    }
    if (block->kind == BLOCK_CALL) {
        transfer.to = (struct place){0};
        branches_call(stack, &transfer);
    } else if (may_return && frame_is_call(stack->top)) {
        frames_pop_through(stack, stack->top);
    } else if (may_return && frame_is_signal(stack->top) &&
               exceptions_resumes(stack->top, target)) {
        frames_pop_through(stack, stack->top);
        return OUTCOME_RETURNED;
    }
    return return_from_unseen(stack, target, false);
}

/* The thread left by an exception return, and so may have run user code that is not traced. */
static enum outcome resume_after_exception_return(struct stack *stack, const struct place *target)
{
    struct stack_frame *frame = stack->top;
    while (frame > stack->frames && !frame_is_exception(frame))
        frame--;
    if (frame > stack->frames && exceptions_resumes(frame, target))
        return exceptions_return(stack, target);
    if (!target->privileged && !stack->has_run_user_code && frame == stack->frames)
        exceptions_start_user_mode(stack, target);
    else if (target->privileged && frame->resume.privileged)
        frames_forget(stack, true);
    else
        stack_lose(stack);
    return OUTCOME_UNWOUND;
}

static enum outcome resume_in_code(struct stack *stack, const struct departure *departure,
                                   const struct place *target)
{
    /*
     * The instruction at which the trace changes threads can vary a little from switch to switch.
     */
    bool may_move = departure->was_switched_out || departure->moves_within_function;
    if (target->ip == departure->next.ip ||
        (may_move && target->privileged && places_share_function(&departure->next, target)))
        return OUTCOME_JUMPED;
    if (!target->privileged && (!stack->has_run_user_code || stack->just_execed))
        exceptions_start_user_mode(stack, target);
    else if (target->privileged && stack->top == stack->frames && stack->is_new_thread)
        frames_restart(stack, FRAME_HOLE);
    else
        forget(stack, target->privileged);
    return OUTCOME_UNWOUND;
}

enum outcome stack_resume(struct stack *stack, const struct departure *departure,
                          const struct place *target)
{
    bool was_privileged = departure->next.privileged;
    if (departure->how == LEFT_BY_BRANCH && departure->branch.block->kind == BLOCK_EXCEPTION_RETURN)
        return resume_after_exception_return(stack, target);
    if (!target->privileged && (was_privileged || departure->how == LEFT_BY_EXCEPTION))
        return exceptions_return(stack, target);
    if (target->privileged && !was_privileged)
        return enter_kernel_unseen(stack, departure);
    switch (departure->how) {
    case LEFT_BY_BRANCH:
        return resume_after_branch(stack, departure, target);
    case LEFT_INTO_MISSING_CODE:
        if (place_is_in_trampoline(&departure->next))
            return frame_is_exception(stack->top) ? OUTCOME_JUMPED
                                                  : return_from_unseen(stack, target, true);
        return return_from_unseen(stack, target, true);
    case LEFT_BY_EXCEPTION:
        frames_push_hole(stack, true);
        return exceptions_return(stack, target);
    default:
        return resume_in_code(stack, departure, target);
    }
}
