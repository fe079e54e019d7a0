/* Completes a stack whose outer calls were not traced, from a sample of the real one. */
#pragma once

#include "daemon/flow/unwound.h"
#include "daemon/replay/stack/stack.h"

/*
 * The thread is at the sample's instruction, in user mode, at about its time. Does nothing unless
 * the two agree. Returns whether the stack has changed; its contexts are then to be worked out.
 */
bool stack_complete_from_sample(struct stack *stack, const struct unwound *sample);
