/* What exceptions and signals do to a stack. See also stack_take_exception(). */
#pragma once

#include "daemon/replay/stack/stack.h"

struct stack_frame exceptions_frame(const struct flow_exception *exception);

/* Whether going on at the target ends the exception or the signal that the frame stands for. */
bool exceptions_resumes(const struct stack_frame *frame, const struct place *target);

/* An exception has returned to the target, whether or not the return was seen. */
enum outcome exceptions_return(struct stack *stack, const struct place *target);

/* The thread is in user mode, and no frame says how it got there. */
void exceptions_start_user_mode(struct stack *stack, const struct place *target);
