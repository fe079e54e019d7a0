/*
 * A thread can have many stacks, and the flow shows where it resumes, but not on which. So the
 * stacks that it has left are parked, and each that fits is an alternative. Only the frames that
 * all alternatives share are shown, until returns have ruled out all but one.
 */
#pragma once

#include "daemon/replay/stack/stack.h"

/* User code has gone where the top frame does not lead: a longjmp, or a switch of stacks. */
void parked_switch(struct stack *stack, const struct transfer *transfer);

/* The same, where the target is known to be in a frame of this stack. Forgets the parked ones. */
void parked_unwind(struct stack *stack, const struct transfer *transfer);

/* A return from the top of the frames that the alternatives share. False if none fits. */
bool parked_return(struct stack *stack, const struct place *target);

/* Forgets the parked stacks. `were_all` says that the thread has no others that could resume. */
void parked_reset(struct stack *stack, bool were_all);
