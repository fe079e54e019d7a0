/* Completes a stack whose outer calls were not traced, from a sample of the real one. */
#pragma once

#include "daemon/replay/stack/state.h"

/*
 * Adds the outer callers that were not traced, from a sample of the real stack. The thread must be
 * at the sample's instruction, in user mode, at about its time. Nothing is added unless the sample
 * agrees with the traced frames. Returns whether the stack has changed; its contexts must then be
 * worked out again.
 */
bool stack_complete_from_sample(struct stack *stack, const struct unwound *sample);
