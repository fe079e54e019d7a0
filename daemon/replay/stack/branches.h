/* What calls, returns and jumps do to a stack. See also stack_classify() and stack_branch(). */
#pragma once

#include "daemon/replay/stack/stack.h"

void branches_call(struct stack *stack, const struct transfer *transfer);

/* The top frame is a hole. Pops what lies down to the call that returns to the target, if any. */
bool branches_leave_hole(struct stack *stack, const struct place *target);

/* If the target is where a C++ exception lands, unwinds to there. */
bool branches_land(struct stack *stack, const struct place *target);

/* Execution has gone to a place that no frame leads to. The transfer may have no block. */
void branches_jump_far(struct stack *stack, const struct transfer *transfer);
