/*
 * Threads with several stacks, as with fibers, and longjmp. The flow shows where a thread resumes,
 * but not on which stack. So each stack that it leaves is "parked", and when it resumes, every
 * parked stack with a frame in the function that it lands in is an "alternative". Only the frames
 * that all alternatives share are shown, and each return rules some alternatives out.
 *
 * A scheduler thus has its whole stack back after one return, while two fibers that wait in the
 * same function stay short until their callers differ. The same goes for a longjmp into a recursive
 * function. After a loss, the stack that resumes may be one that was never seen, so an unknown
 * stack is among the alternatives.
 */
#pragma once

#include "daemon/replay/stack/copied_state.h"
#include "daemon/replay/stack/state.h"

/* User code has gone where the top frame does not lead: a longjmp, or a switch of stacks. */
void parked_switch(struct stack *stack, const struct transfer *transfer);

/* The same, where the target is known to be in a frame of this stack. Forgets the parked ones. */
void parked_unwind(struct stack *stack, const struct transfer *transfer);

/*
 * Takes a return from the outermost frame that the alternatives share, and keeps the alternatives
 * that fit its target. Returns false if none does.
 */
bool parked_return(struct stack *stack, const struct place *target);

/* Forgets the parked stacks. Set `were_all` if the thread is known to have no other stack. */
void parked_reset(struct stack *stack, bool were_all);

/* Trace was lost, so anything may have happened. Forgets every frame, parked ones too. */
void stack_lose(struct stack *stack);

/* See stack_list_contexts(). */
void parked_list_contexts(const struct stack *stack, GPtrArray *contexts);

/* These do the parked stacks' part of stack_copy_of() and stack_restore(). */
void parked_copy_all(const struct stack *stack, struct stack_copy *copy);
void parked_restore(struct stack *stack, const struct stack_copy *copy);

/* Whether the copy has no more parked stacks and alternatives than a stack can. */
bool parked_copy_fits(const struct stack_copy *copy);
