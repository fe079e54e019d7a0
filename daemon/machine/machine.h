/*
 * The traced machine as its sideband describes it: threads, processes and files, with their
 * history. It has a lock of its own, which is taken last, so any thread may call.
 * The dsos and names that it gives out live as long as the machine, and so do threads, unless
 * machine_free_thread() is called.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/machine/schedule.h"
#include "daemon/machine/space.h"
#include "daemon/machine/spans.h"

#define MACHINE_MAX_CPUS 8192
#define MACHINE_DOMAINS 4 /* exception levels */
#define NO_DOMAIN (-1)

struct machine;

/* These fields never change. A tid that is used again is a new thread. */
struct thread {
    uint32_t index; /* small; a freed thread's may be used again */
    int32_t pid;
    int32_t tid;
    int32_t cpu;                 /* for an idle task, or trace with no thread; else NO_ID */
    const struct thread *parent; /* NULL if older than the trace; see machine_free_thread() */
    int64_t born;                /* when it was forked, or first mentioned */
};

/* What a thread was at some moment. */
struct thread_view {
    const struct thread *thread;
    const struct name *comm; /* or NULL */
    uint32_t execs;          /* how many it had done */
    int64_t since;           /* when it last got a name, forked or was forked; 0 if never */
    int64_t changes;         /* when that changes, or the thread next forks */
};

/* Either may be NULL. */
struct thread_names {
    const struct name *comm;
    const struct name *service; /* its process's, or else that process's name */
};

enum sideband_type {
    SIDEBAND_MMAP,
    SIDEBAND_COMM,
    SIDEBAND_FORK,
    SIDEBAND_EXIT,
    SIDEBAND_SWITCH_IN,
    SIDEBAND_SWITCH_OUT,
    SIDEBAND_POKE,
    SIDEBAND_UNTRACED,
    SIDEBAND_SERVICE,
};

/* As in the interface file. What it points to is borrowed. */
struct sideband {
    enum sideband_type type;
    int64_t position;
    int64_t until;
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    int32_t parent_pid;
    int32_t parent_tid;
    uint64_t address;
    uint64_t length;
    uint64_t offset;
    enum anchor anchor;
    uint64_t anchor_address;
    int domain;
    const uint8_t *data;
    size_t data_size;
    const char *path;
    const char *build_id;
    const char *comm; /* or the service's name */
    bool exec;
};

/* The budget is its owner's, and must outlive it. */
struct machine *machine_new(struct budget *budget);
void machine_free(struct machine *machine);

struct budget *machine_budget(const struct machine *machine);

/*
 * Records wait until machine_advance() passes them, and then apply in order of position. If the
 * budget has no room for all of them, none is added.
 */
bool machine_add_sideband(struct machine *machine, const struct sideband *records, size_t count,
                          GError **error);
void machine_advance(struct machine *machine, int64_t watermark);

/* Tells whether all the trace of a thread's stay on a CPU has come. */
struct visit_check {
    bool (*was_traced)(const void *user_data, const struct time_span *visit);
    const void *user_data;
};

/* Frees the history that only trace from before the position could need. `check` may be NULL. */
void machine_forget(struct machine *machine, int64_t position, const struct visit_check *check);

/* How often it has left something out for want of this resource. It takes no lock. */
uint64_t machine_shortages(const struct machine *machine, enum resource resource);

/* Whether it holds so much that history should go, even if trace may yet need it. */
bool machine_is_crowded(struct machine *machine);

/*
 * Appends the threads that exited before the position, each once, and stops finding them by tid.
 * One that has been viewed from a moment whose horizon is not before the position waits for a
 * later call.
 */
void machine_take_exited(struct machine *machine, int64_t position, GPtrArray *threads);

/*
 * Frees a thread that was taken. It stays readable, and keeps its index, for as long as it is the
 * parent of a thread that has not been freed; but its own `parent` becomes NULL.
 */
void machine_free_thread(struct machine *machine, const struct thread *thread);

/* Takes its owner's reference from the registry, even if it fails. `build_id` may be NULL. */
bool machine_add_image(struct machine *machine, const char *path, const char *build_id,
                       struct image *image, GError **error);

/* The dsos that trace reached and found no code in, by path. The caller frees the array. */
GPtrArray *machine_list_missed(struct machine *machine);

/* A tid of NO_ID gives a stand-in for trace with no thread: one for each `stream`. */
struct thread_view machine_view_thread(struct machine *machine, int32_t tid, int32_t cpu,
                                       uint32_t stream, const struct moment *moment);

/* The thread's newest names; and whether it has exited. */
struct thread_names machine_last_names(struct machine *machine, const struct thread *thread);
bool machine_has_exited(struct machine *machine, const struct thread *thread);

/* See space_resolve(). With NO_DOMAIN, code sees the kernel of the highest exception level. */
struct mapped_range machine_resolve(struct machine *machine, const struct thread *thread,
                                    int32_t cpu, int domain, uint64_t address,
                                    const struct moment *moment, int64_t *changes);

/* See schedule.h. Where the moment spans positions, the thread must be the only one in them. */
int32_t machine_scheduled_tid(struct machine *machine, int32_t cpu, const struct moment *moment,
                              int64_t *changes);
bool machine_list_turns(struct machine *machine, int32_t cpu, int64_t from, int64_t until,
                        GArray *turns);

/* What the sideband says of a thread between two positions. */
struct itinerary {
    bool is_known;      /* its visits are all the CPUs that it can have been on */
    bool was_untraced;  /* it ran while tracing was off */
    bool may_have_left; /* for a CPU of which nothing is known */
};

/* For a thread that is on `cpu` at the end. Appends its visits to an array of struct time_span. */
struct itinerary machine_find_itinerary(struct machine *machine, const struct thread *thread,
                                        int32_t cpu, int64_t from, int64_t until, GArray *visits);
