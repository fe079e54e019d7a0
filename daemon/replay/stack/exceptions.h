/*
 * What exceptions and signals do to a stack.
 *
 * An exception adds a frame for its preferred return address, and a return to there removes it. A
 * return to user mode at the start of a function delivers a signal instead: the exception's frame
 * becomes a signal's, so that the handler's caller is the interrupted instruction, on whichever
 * stack the handler runs. The signal's trampoline is not shown. The signal ends with a system call
 * that returns to the interrupted instruction.
 */
#pragma once

#include "daemon/replay/stack/state.h"

/* Adds a frame for a system call, an interrupt or a fault. The handler's frames go above it. */
void stack_take_exception(struct stack *stack, const struct flow_exception *exception);

struct stack_frame exceptions_frame(const struct flow_exception *exception);

/* Whether going on at the target ends the exception or the signal that the frame stands for. */
bool exceptions_resumes(const struct stack_frame *frame, const struct place *target);

/* An exception has returned to the target, whether or not the return was seen. */
enum outcome exceptions_return(struct stack *stack, const struct place *target);

/*
 * The thread is in user mode, and no frame says how it got there. The stack starts empty. It is
 * rooted if this is the start of a program or of a new thread.
 */
void exceptions_start_user_mode(struct stack *stack, const struct place *target);
