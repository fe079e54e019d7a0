#include "daemon/replay/stack/exceptions.h"

#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/goroutines.h"
#include "daemon/replay/stack/hooks.h"
#include "daemon/replay/stack/parked.h"

struct stack_frame exceptions_frame(const struct flow_exception *exception)
{
    return (struct stack_frame){
        .resume = exception->resume,
        .kind = FRAME_EXCEPTION,
        .call_size = exception->call_size,
        .is_async = exception->kind == EXCEPTION_ASYNCHRONOUS,
    };
}

void stack_take_exception(struct stack *stack, const struct flow_exception *exception)
{
    /* An exception from user mode finds the kernel's stack empty. */
    if (!exception->resume.privileged && stack->top->resume.privileged)
        frames_restart(stack, FRAME_HOLE);
    frames_push(stack, exceptions_frame(exception));
}

bool exceptions_resumes(const struct stack_frame *frame, const struct place *target)
{
    if (frame->resume.privileged != target->privileged)
        return false;
    int64_t distance = (int64_t)(target->ip - frame->resume.ip);
    if (distance == 0 || frame->kind == FRAME_UNSEEN_EXCEPTION)
        return distance == 0;
    /* The kernel may restart a system call, or skip an instruction that it emulated. */
    if (frame->call_size > 0)
        return distance == -frame->call_size;
    return !frame->is_async && arch_is_instruction_size(frame->resume.mode, distance) &&
           !place_starts_function(target);
}

static bool is_entry_point(const struct place *place)
{
    const struct image *image = place_image(place);
    return image && image->entry == place->offset;
}

void exceptions_start_user_mode(struct stack *stack, const struct place *target)
{
    bool is_new_program =
        is_entry_point(target) && (stack->just_execed || !stack->has_run_user_code);
    bool is_rooted = is_new_program || (stack->is_new_thread && target->after_syscall);
    frames_restart(stack, is_rooted ? FRAME_ROOT : FRAME_HOLE);
    parked_reset(stack, is_rooted);
    stack->is_new_thread = stack->just_forked = stack->just_execed = false;
    stack->has_run_user_code = true;
}

/*
 * If the exception is a system call that could be ending a signal, that signal's frame; else NULL.
 */
static struct stack_frame *signal_below(const struct stack *stack, struct stack_frame *exception)
{
    struct stack_frame *frame = exception - 1;
    if (frame > stack->frames && frame->kind == FRAME_HOLE)
        frame--;
    return frame_is_signal(frame) && exception->call_size > 0 ? frame : NULL;
}

/*
 * A system call from code with no known caller may end a signal whose start was lost. It can then
 * return anywhere, so a return to a function's start is no sign of a new signal.
 */
static bool may_end_unseen_signal(const struct stack *stack, const struct stack_frame *exception)
{
    const struct stack_frame *base = stack->frames;
    return exception == base + 1 && exception->call_size > 0 &&
           (base->kind == FRAME_HOLE || base->kind == FRAME_CHOICE);
}

/* Turns the frame of the interrupted code into a signal's. */
static enum outcome deliver_signal(struct stack *stack, struct stack_frame *frame,
                                   const struct place *handler)
{
    stack->context = NO_CONTEXT;
    if (goroutines_replace_call(frame, handler)) {
        stack->top = frame - 1;
        return OUTCOME_CALLED;
    }
    stack->top = frame;
    frame->kind = FRAME_SIGNAL;
    frame->returned = 0;
    frame->was_just_forked |= stack->just_forked;
    stack->just_forked = false;
    /*
     * The target is no known function's start, so this may be no signal. A hole hides the callers.
     */
    if (!place_starts_function(handler))
        frames_push_hole(stack, false);
    return OUTCOME_CALLED;
}

/*
 * `frame` is the exception by which the thread entered the kernel. In order, this may be: the end
 * of that exception or of a signal, the end of a probe, an exec, or the start of a signal.
 */
static enum outcome return_to_user(struct stack *stack, struct stack_frame *frame,
                                   const struct place *target)
{
    struct stack_frame *signal = signal_below(stack, frame);
    bool ends_signal =
        signal && (signal->kind == FRAME_SIGNAL_RETURNING || !exceptions_resumes(frame, target));
    struct stack_frame *interrupted = ends_signal ? signal : frame;
    if (exceptions_resumes(interrupted, target) || exceptions_resumes(frame, target)) {
        struct stack_frame *ended = exceptions_resumes(interrupted, target) ? interrupted : frame;
        stack->just_forked |= ended->was_just_forked;
        frames_pop_through(stack, ended);
        return OUTCOME_RETURNED;
    }
    if (hooks_end_probe(stack, interrupted, target))
        return OUTCOME_RETURNED;
    /* A program's entry point is never a handler, so this is an exec even without its record. */
    stack->just_execed |= is_entry_point(target) && frame->call_size > 0;
    if (stack->just_execed || frame->kind == FRAME_UNSEEN_EXCEPTION) {
        exceptions_start_user_mode(stack, target);
        return OUTCOME_UNWOUND;
    }
    if (signal && signal->kind != FRAME_SIGNAL_RETURNING)
        interrupted = frame;
    struct place site = frame_site(interrupted);
    if ((place_starts_function(target) || !place_function(target)) &&
        !may_end_unseen_signal(stack, frame))
        return deliver_signal(stack, interrupted, target);
    /*
     * A signal's handler, or the kernel for a restartable sequence, has moved the thread to another
     * place in the same function.
     */
    if (places_share_function(&site, target) && interrupted->call_size == 0) {
        frames_pop_through(stack, interrupted);
        return OUTCOME_RETURNED;
    }
    stack_lose(stack);
    return OUTCOME_UNWOUND;
}

static enum outcome return_within_kernel(struct stack *stack, const struct place *target)
{
    struct stack_frame *frame = stack->top;
    bool is_sure = true;
    for (; frame->resume.privileged && !frame_is_exception(frame); frame--)
        is_sure &= frame->kind != FRAME_HOLE;
    if (frame->resume.privileged && !exceptions_resumes(frame, target)) {
        if (hooks_end_probe(stack, frame, target))
            return OUTCOME_RETURNED;
        /*
         * A probe runs the probed instruction in a page of its own, which has no image. That is
         * treated as a signal until the next exception's return shows where it leads.
         */
        if (is_sure && frame->call_size == 0 && place_image(&frame->resume) &&
            !place_image(target)) {
            stack->top = frame;
            stack->context = NO_CONTEXT;
            frame->kind = FRAME_SIGNAL;
            frames_push_hole(stack, true);
            return OUTCOME_CALLED;
        }
    }
    /* A fault in the kernel can resume at a fix-up, which is on the same stack. So can a probe. */
    bool stays = !frame->is_async || places_share_function(&frame->resume, target);
    if (frame->resume.privileged && (exceptions_resumes(frame, target) || (is_sure && stays))) {
        frames_pop_through(stack, frame);
        return OUTCOME_RETURNED;
    }
    frames_forget(stack, true);
    return OUTCOME_UNWOUND;
}

enum outcome exceptions_return(struct stack *stack, const struct place *target)
{
    if (target->privileged)
        return return_within_kernel(stack, target);
    /* Where the trace gives no privilege, the handler's frames look like the user's. */
    struct stack_frame *frame = frames_user_top(stack);
    while (frame > stack->frames && !frame_is_exception(frame))
        frame--;
    if (frame > stack->frames)
        return return_to_user(stack, frame, target);
    exceptions_start_user_mode(stack, target);
    return OUTCOME_UNWOUND;
}
