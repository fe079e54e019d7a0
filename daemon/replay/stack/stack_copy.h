/*
 * All that a stack knows, copied for a checkpoint. Unlike a callchain, it is enough for another
 * stack to go on from. A copy never changes once it is shared.
 */
#pragma once

#include "daemon/base/arrays.h"
#include "daemon/replay/stack/state.h"

/* These three are about parked stacks: see parked.c. */
struct parked_copy {
    uint32_t frame_count;
    uint32_t copies;
    bool is_merged;
    bool is_parked; /* if not, it is only an alternative */
};

struct alternative_copy {
    uint32_t parked; /* an index */
    uint32_t frame_count;
};

struct merged_function {
    const struct dso *dso;
    const struct function *function;
};

/* An array is NULL if it is empty. The other fields are as in struct stack. */
struct stack_copy {
    GArray *frames; /* the bottom one first */
    uint32_t context;
    bool is_new_thread;
    bool just_forked;
    bool just_execed;
    bool has_run_user_code;
    bool has_hooks;
    bool knows_all_stacks;
    struct unwinding unwinding;

    GArray *parked;
    GArray *parked_frames; /* those of each in turn */
    GArray *alternatives;
    GArray *merged_away;
};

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
