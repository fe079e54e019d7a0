/*
 * A machine's threads and processes: their lives, names and address spaces, and where each thread
 * ran. A task is the private struct behind a struct thread. The machine does the locking: functions
 * that take a const table, or only a thread, need its read lock, and the others its write lock.
 */
#pragma once

#include "daemon/machine/moved_text.h"
#include "daemon/machine/name_table.h"
#include "daemon/machine/sideband.h"
#include "daemon/machine/thread.h"

struct tasks;

/* It borrows both. */
struct tasks *tasks_new(struct usage *usage, struct name_table *names);
void tasks_free(struct tasks *tasks);

bool tasks_know_tid(const struct tasks *tasks, int32_t tid);

/*
 * These apply sideband records. Any record that names a thread makes it known, unless it is an idle
 * task.
 */
void tasks_apply_mmap(struct tasks *tasks, const struct sideband *record,
                      const struct mapping *mapping);
void tasks_apply_comm(struct tasks *tasks, const struct sideband *record, struct comm *comm);
void tasks_apply_fork(struct tasks *tasks, const struct sideband *record);
void tasks_apply_service(struct tasks *tasks, const struct sideband *record, struct comm *name);
void tasks_apply_exit(struct tasks *tasks, const struct sideband *record);

/* Returns `off_cpu`, as in struct turn. */
uint64_t tasks_apply_switch(struct tasks *tasks, const struct sideband *record);

/*
 * Returns false if the record names no thread that is kept here. A late record creates no thread,
 * so that it cannot bring back one that has been freed.
 */
bool tasks_apply_untraced(struct tasks *tasks, const struct sideband *record, bool is_late);

/*
 * Both are for machine_view_thread(). The first gives a view whose thread is NULL if the tid is not
 * known. The second then makes a thread, which only the trace has mentioned.
 */
struct thread_view tasks_view(const struct tasks *tasks, int32_t tid, int32_t cpu, uint32_t stream,
                              const struct moment *moment);
void tasks_view_trace_only(struct tasks *tasks, int32_t tid, int32_t cpu, uint32_t stream,
                           const struct moment *moment, struct thread_view *view);

/* NULL if the sideband never named the thread's process. */
const struct process_space *tasks_space_of(const struct thread *thread);

/* The rest are as their namesakes in machine.h. The itinerary has only what the thread knows. */
struct thread_names tasks_last_names(const struct thread *thread);
bool tasks_has_exited(const struct thread *thread, int64_t position);
struct itinerary tasks_find_itinerary(const struct thread *thread, int64_t from, int64_t until,
                                      GArray *visits);
void tasks_forget(struct tasks *tasks, int64_t position, const struct visit_check *check);
void tasks_list_exited(const struct tasks *tasks, int64_t after, int64_t until, GPtrArray *threads);
void tasks_take_exited(struct tasks *tasks, int64_t position, GPtrArray *threads);
void tasks_take_forgotten(struct tasks *tasks, int64_t position, GPtrArray *threads);
void tasks_free_thread(struct tasks *tasks, const struct thread *thread);

/* These two need no lock. If the second returns true, tasks_free_unused() must follow. */
void tasks_retain_thread(const struct thread *thread);
bool tasks_release_thread(const struct thread *thread);
void tasks_free_unused(struct tasks *tasks, const struct thread *thread);
