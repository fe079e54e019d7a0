/*
 * Has a forked process start with its parent's frames. The decoder ends an execution wherever its
 * thread forks. Between that execution and the next, the parent gets a step that copies its stack,
 * and before its own first execution the child gets a step that takes the copy.
 * Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/sequencer/losses.h"
#include "daemon/pass/sequencer/output.h"

struct forks;

/* A thread's stack at a position where it may have forked. */
struct fork_point {
    int64_t position;
    struct fork_stack *fork_stack;
};

struct thread_forks {
    int64_t last_change; /* the latest `since` of its struct thread_view that is dealt with */
    GArray *points;      /* that no child has taken yet; or NULL */
};

struct thread_forks thread_forks_copy(const struct thread_forks *own);
void thread_forks_clear(struct thread_forks *own);

struct forks *forks_new(struct progress *progress, struct losses *losses,
                        struct step_output output);
void forks_free(struct forks *forks);

void forks_forget_thread(struct forks *forks, const struct thread *thread);

/* Whether the thread's next execution would start from its parent's frames. */
bool forks_may_inherit(const struct forks *forks, const struct thread *thread);

/* Call before posting each execution. A fork can be placed only in trace that has its own times. */
void forks_precede_execution(struct forks *forks, const struct chunk *chunk,
                             const struct flow_slice *execution);

/* For checkpoints. */
struct thread_forks *forks_of_thread(struct forks *forks, const struct thread *thread);
