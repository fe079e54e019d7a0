/* A step is the next thing that happened to a thread. A pass makes them for a replayer. */
#pragma once

#include "daemon/flow/unwound.h"
#include "daemon/replay/saved_replay.h"

/*
 * The stack that a forked child starts with. The parent's replayer fills it, and the child's must
 * not be given it before then. Counted with g_atomic_rc_box.
 */
struct fork_stack {
    GArray *frames; /* private to replay; NULL if they are not known */
    atomic_bool is_ready;
};

struct fork_stack *fork_stack_new(void);
void fork_stack_release(struct fork_stack *fork_stack);

enum step_type {
    STEP_EXECUTION,
    STEP_SWITCH_OUT, /* another thread took over, at the start of the slice's execution */
    STEP_GAP,
    STEP_FORK,    /* fills the fork stack */
    STEP_INHERIT, /* starts from the fork stack, which must be ready */
    STEP_STACK_SAMPLE,
    STEP_SAVE, /* fills the saved replay */
    STEP_EXIT, /* the sideband says that it has exited, and all its trace up to then has come */
    STEP_END,  /* nothing more is expected, so the counts may be packed */
};

/* A thread had no CPU for this many nanoseconds in all, and last got one at `until`. */
struct time_off {
    uint64_t nanoseconds;
    int64_t until;
};

struct step {
    enum step_type type;
    int32_t cpu;
    bool begins_trace;             /* an execution that follows a gap in its stream */
    bool has_begun;                /* an execution that has been replayed in part */
    const struct flow *flow;       /* of an execution; borrowed */
    struct flow_slice slice;       /* an execution's `first` moves on as it is replayed */
    struct time_off time_off;      /* before an execution, as the sideband has it */
    struct fork_stack *fork_stack; /* the step's own reference, or NULL */
    struct saved_replay *saved;    /* likewise */
    struct unwound *sample;        /* the step's own reference, until it is replayed */
};

void step_clear(struct step *step);
