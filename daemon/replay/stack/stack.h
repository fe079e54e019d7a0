/*
 * One thread's call stack, rebuilt from its branches. Trace holds no stack, so a call pushes a
 * frame and a return pops one, and the files of this folder deal with all that does not pair up:
 * jumps, exceptions, signals, switches of stacks, hooked returns, Go's runtime and gaps.
 *
 * One rule is above the others: where the flow does not tell, the stack is short, never wrong. A
 * "hole" is a frame that stands for any number of frames that were not seen, and a callchain ends
 * at it. The rules go by the flow and by the bounds of functions. Only those for Go know functions
 * by name.
 *
 * Other folders include this header, and call the functions whose names start with `stack_`. The
 * stack's replayer owns it, and one thread at a time may use it.
 */
#pragma once

#include "daemon/replay/stack/branches.h"
#include "daemon/replay/stack/exceptions.h"
#include "daemon/replay/stack/parked.h"
#include "daemon/replay/stack/pauses.h"
#include "daemon/replay/stack/sampled_callers.h"

/*
 * The frames, parked ones too, are charged to the budget as profile bytes. While that budget is
 * spent, the stack stays shallow and parks nothing. At `max_depth` its outer half is dropped.
 */
void stack_init(struct stack *stack, struct budget *budget, uint32_t max_depth);
void stack_clear(struct stack *stack);

/* The quick way to take an EFFECT_CALL. There must be room above `top`. Returns the new top. */
static inline struct stack_frame *stack_push_call(struct stack_frame *top,
                                                  const struct flow_code *code,
                                                  const struct block *block, uint32_t context)
{
    uint64_t offset = block->offset + block->size;
    top[1] = (struct stack_frame){
        .resume = {offset + code->bias, code->dso, block->symbol, offset, block->mode,
                   code->privileged, .is_return_address = true},
        .context = context,
        .call_size = block->last_size,
    };
    return top + 1;
}

/* Adds a pointer to each calling context that the stack holds, parked ones too. Some may repeat. */
void stack_list_contexts(struct stack *stack, GPtrArray *contexts);

/*
 * The frames that a child forked now would start with, for the caller to free; or NULL if the
 * thread is not known to be in a system call. `pending` is an exception that the stack has yet to
 * take, or NULL.
 */
GArray *stack_copy_for_child(const struct stack *stack, const struct flow_exception *pending);
void stack_inherit(struct stack *stack, const GArray *frames);

/*
 * Copies out up to `limit` return addresses, innermost first, and returns how many. `rooted` says
 * whether they are all there, back to where the thread began.
 */
uint32_t stack_unwind(const struct stack *stack, struct place *chain, uint32_t limit, bool *rooted);
