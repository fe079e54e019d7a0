/* Copies a stack for a checkpoint, and makes one from such a copy. */
#pragma once

#include "daemon/replay/stack/copied_state.h"

struct stack_copy stack_copy_of(const struct stack *stack);
void stack_copy_clear(struct stack_copy *copy);
size_t stack_copy_size(const struct stack_copy *copy);

/* As stack_list_contexts(). */
void stack_copy_list_contexts(struct stack_copy *copy, GPtrArray *contexts);

/* For a stack that has just been made. */
void stack_restore(struct stack *stack, const struct stack_copy *copy);

/*
 * These check what has come from outside. Contexts must be below `context_end`. The second takes
 * the frames of stack_copy_for_child().
 */
bool stack_copy_is_valid(const struct stack_copy *copy, uint32_t context_end);
bool stack_frames_are_valid(const struct stack_frame *frames, size_t count, uint32_t context_end);
