/* What tasks.h keeps. Only tasks.c and task_copies.c may include this. */
#pragma once

#include "daemon/machine/moved_text.h"
#include "daemon/machine/name_table.h"
#include "daemon/machine/thread.h"
#include "daemon/machine/whereabouts.h"

struct process {
    struct process_space code;
    int32_t pid;
    struct comm *name; /* its main thread's newest; this and `service` may be NULL */
    struct comm *service;
    unsigned references; /* from tasks and expiries, and one more until `is_gone` */
    GQueue running;      /* its tasks that have not exited */
    int64_t last_exit;
    bool is_gone; /* it has exited, and no trace can need it any more */
};

/*
 * From this position on, a thread has this name. A fork adds an entry with the same name, so that
 * thread views change at the fork.
 */
struct name_change {
    int64_t position;
    struct comm *comm;
    uint32_t execs;
};

struct task {
    struct thread thread;    /* first, so that a thread's pointer is its task's */
    atomic_uint references;  /* from children, expiries and passes, and one until it is forgotten */
    struct process *process; /* NULL if the sideband never named one */
    struct task *older;      /* `older` and `newer` link the tasks that have had this tid */
    struct task *newer;
    uint32_t stream; /* of a placeholder */
    GArray *name_changes;
    struct whereabouts whereabouts;
    GList link; /* among its process's running tasks, or else the exited or gone ones */
    bool exited;
    int64_t exit_position;
    int64_t gone_from;            /* if not 0, only earlier trace finds it, and no sideband does */
    _Atomic int64_t needed_until; /* trace up to here may be its own */
};

struct tasks {
    struct usage *usage;
    struct name_table *names;
    GPtrArray *by_index; /* with holes */
    GArray *spare_indexes;
    GHashTable *by_tid;     /* to the newest task */
    GHashTable *trace_only; /* tasks that only trace mentions */
    GQueue exited;
    GQueue gone; /* those that tasks_take_exited() has given, and that are not yet forgotten */
    GHashTable *processes; /* all of them */
    GHashTable *by_pid;    /* to the newest process */
    GQueue expiries;       /* oldest first */
};

/* These add one that nothing refers to yet. A new process is the newest with its pid. */
struct process *tasks_new_process(struct tasks *tasks, int32_t pid);
struct task *tasks_new_task(struct tasks *tasks, struct thread thread);

/* Every CPU's idle task has tid 0, so those are told apart by CPU, and placeholders by stream. */
static inline gint64 trace_only_key(int32_t tid, int32_t cpu, uint32_t stream)
{
    uint32_t which = tid == 0 ? (uint32_t)cpu : tid == NO_ID ? stream : 0;
    return (gint64)((uint64_t)which << 32 | (uint32_t)tid);
}
