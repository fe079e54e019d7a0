/* The lives of threads and processes. Hold the machine's lock, for writing. */
#pragma once

#include "daemon/machine/internal.h"

/* The newest process with the pid; it is made if there is none. */
struct process *tasks_process(struct machine *machine, int32_t pid);

/* Any mention of a thread makes it known. Idle tasks are not kept by tid: they give NULL. */
struct task *tasks_mention(struct machine *machine, int32_t pid, int32_t tid, int64_t position);

/* A thread that only trace mentions. The caller must see that there is room. */
struct task *tasks_add_trace_only(struct machine *machine, int32_t tid, int32_t cpu);

void tasks_apply_comm(struct machine *machine, const struct sideband *record, struct comm *comm);
void tasks_apply_fork(struct machine *machine, const struct sideband *record);
void tasks_apply_service(struct machine *machine, const struct sideband *record, struct comm *name);
void tasks_apply_exit(struct machine *machine, const struct sideband *record);

/* Says that either or both will have history to drop, once the position has been passed. */
void tasks_add_expiry(struct machine *machine, int64_t position, struct task *task,
                      struct process *process);

/* Does the expiries from before the position. */
void tasks_forget(struct machine *machine, int64_t position, const struct visit_check *check);

/* Notes that trace up to the position may be the task's. The read lock is enough. */
void tasks_need_until(struct task *task, int64_t position);

void tasks_free_all(struct machine *machine);
