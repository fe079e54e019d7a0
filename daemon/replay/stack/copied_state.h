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
