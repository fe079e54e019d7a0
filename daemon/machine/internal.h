/*
 * What the files of this folder share. Unless it says otherwise, hold the machine's lock.
 *
 * All that sideband makes the machine keep counts against RESOURCE_MAPPINGS, at about 128 bytes
 * a unit: mappings and their history, names, switches, and records that wait.
 */
#pragma once

#include "daemon/machine/machine.h"

struct process {
    struct space space;
    int32_t pid;
    struct comm *name; /* its leader's newest; these two may be NULL */
    struct comm *service;
    struct mapping program; /* the first file that it mapped; with no dso if there is none */
    unsigned references;    /* of tasks and expiries, and one while it may still be needed */
    GQueue running;         /* its tasks that have not exited */
    int64_t last_exit;
    bool is_gone; /* it has given up that one */
};

struct comm {
    struct interned interned;
    struct name name;
};

/* From this position on, a thread has this name. A fork repeats the name, to mark its place. */
struct name_change {
    int64_t position;
    struct comm *comm;
    uint32_t execs;
};

struct task {
    struct thread thread;    /* first, so that a thread's pointer is its task's */
    unsigned references;     /* of children and expiries, and one until it is freed */
    struct process *process; /* NULL if the sideband never named one */
    struct task *older;      /* the other owners of the tid */
    struct task *newer;
    GArray *name_changes;
    GArray *visits; /* to CPUs; these two are spans, or NULL */
    GArray *untraced;
    guint checked_visits;   /* these may be forgotten */
    int64_t untraced_until; /* the end of the last of them that was not traced, or 0 */
    GList link; /* among its process's running tasks, or else the machine's exited ones */
    bool exited;
    int64_t exit_position;
    _Atomic int64_t needed_until; /* trace up to here may be its own */
};

struct cpu {
    struct space space;
    struct schedule schedule;
    GArray *idle_untraced; /* spans, or NULL */
};

struct machine {
    pthread_rwlock_t lock;
    struct budget *budget;
    uint64_t taken[RESOURCE_COUNT];
    _Atomic uint64_t shortages[RESOURCE_COUNT];
    GHashTable *comms; /* by text */
    GHashTable *dsos;  /* by "BUILD_ID:PATH" */
    guint names_after_sweep;
    GHashTable *patches; /* images, by dso, offset and bytes */

    GPtrArray *tasks; /* by index, with holes */
    GArray *spare_indexes;
    GHashTable *by_tid;     /* to the newest task */
    GHashTable *trace_only; /* tasks that only trace mentions */
    GQueue exited;
    GHashTable *processes; /* all of them */
    GHashTable *by_pid;    /* to the newest process */
    GQueue expiries;       /* where machine_forget() has work, oldest first */

    GPtrArray *cpus; /* by number, with holes */
    struct space domains[MACHINE_DOMAINS];
    struct space global;
    GArray *anyone_untraced; /* spans, or NULL */
    uint64_t turns;          /* in all schedules */

    GTree *waiting;        /* sideband above the watermark */
    GHashTable *announced; /* the new tids in it, which are paid for */
    uint64_t records;
    int64_t watermark;
};

/* Counts what has been added or, if negative, freed. It may go past the limit. */
void machine_count(struct machine *machine, enum resource resource, int64_t change);

/* Counts the change since the space had the size `before`. */
void machine_count_space(struct machine *machine, const struct space *space, size_t before);

/* Takes nothing from the budget, and needs no lock. */
bool machine_has_room(struct machine *machine, enum resource resource, uint64_t amount,
                      GError **error);

void machine_forget_in_space(struct machine *machine, struct space *space, int64_t position);

void machine_forget_spans(struct machine *machine, GArray *spans, int64_t position);

GHashTable *machine_new_name_table(void);

/* These find the thing, or else make it. A name with no uses can go at the next sweep. */
struct dso *machine_intern_dso(struct machine *machine, const char *path, const char *build_id);
struct comm *machine_intern_comm(struct machine *machine, const char *comm);
struct cpu *machine_cpu(struct machine *machine, int32_t number);

/* An empty one if no record has mentioned it. */
const struct cpu *machine_find_cpu(const struct machine *machine, int32_t number);

/* Frees unused names, if `now` or if there may be many. */
void machine_sweep_names(struct machine *machine, bool now);
void machine_free_names(struct machine *machine);

/* As machine_resolve(), for a process, which may be NULL. */
struct mapped_range machine_resolve_in(struct machine *machine, const struct process *process,
                                       int32_t cpu, int domain, uint64_t address,
                                       const struct moment *moment, int64_t *changes);

/* As space_map(), and counted. */
void machine_map(struct machine *machine, struct space *space, const struct mapping *mapping);

void machine_apply_poke(struct machine *machine, const struct sideband *record);

/* Frees the records that wait. */
void machine_drop_waiting(struct machine *machine);
