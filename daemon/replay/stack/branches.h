/*
 * What calls, returns and jumps do to a stack.
 *
 * A call pushes a frame, a return to the top frame pops it, and a jump changes nothing. Any other
 * branch may be a landing of a C++ exception, a hooked return, a return that skips frames, a
 * retpoline, a longjmp or a switch of stacks. branches.c tells those apart by function bounds and
 * by the block's traits.
 */
#pragma once

#include "daemon/replay/stack/state.h"

/*
 * What a branch does to any stack, as far as the code alone says. Replay caches this for each
 * branch, and asks the stack again only for EFFECT_DEPENDS.
 */
enum effect {
    EFFECT_NONE,
    EFFECT_CALL,   /* see stack_push_call() */
    EFFECT_RETURN, /* if it leads to the call in the top frame, it only pops that */
    EFFECT_DEPENDS,
};

enum effect stack_classify(const struct transfer *transfer);

/* Takes a branch. `effect` is what stack_classify() says of it. */
enum outcome stack_branch(struct stack *stack, const struct transfer *transfer, enum effect effect);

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
