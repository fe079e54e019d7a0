/*
 * What calls, returns and jumps do to a stack. branches.c also has stack_classify() and
 * stack_branch().
 */
#pragma once

#include "daemon/replay/stack/stack.h"

/* Adds the frame of a call. */
void branches_call(struct stack *stack, const struct transfer *transfer);

/*
 * The top frame is a hole. If the call below it returns to the target, pops both and returns true.
 */
bool branches_leave_hole(struct stack *stack, const struct place *target);

/*
 * If the target is a landing pad, where a C++ exception is caught, unwinds to the innermost frame
 * whose call has that pad. Returns whether it has unwound.
 */
bool branches_land(struct stack *stack, const struct place *target);

/*
 * Execution has gone to a place that no frame leads to, by a longjmp or a switch of stacks. The
 * transfer's block may be NULL.
 */
void branches_jump_far(struct stack *stack, const struct transfer *transfer);
