/*
 * What a machine knows of a span of time, copied out as plain values. Another machine can be made
 * from it, which then gives the same answers about that span. It points to the dsos and names of
 * the machine that it is for. An array is NULL if it is empty.
 */
#pragma once

#include "daemon/base/arrays.h"
#include "daemon/machine/sideband.h"
#include "daemon/machine/space.h"
#include "daemon/machine/thread.h"

struct copied_span {
    int64_t from;
    int64_t until;
    const struct visit_check *check; /* for the visits that are left out */
};

struct mapping_copy {
    struct mapping mapping; /* without its patch */
    uint64_t poke_offset;
    GBytes *poke; /* or NULL */
};

struct space_copy {
    GArray *mappings;
};

struct process_copy {
    int32_t pid;
    const struct name *name;
    const struct name *service;
    struct mapping program;
    struct space_copy space;
};

struct name_copy {
    int64_t position;
    const struct name *comm;
    uint32_t execs;
};

struct thread_copy {
    const struct thread *thread; /* the one that it is of, or that has been made from it */
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    int64_t born;
    uint32_t parent; /* these two are indexes plus one; or 0 */
    uint32_t process;
    uint32_t stream;       /* of a placeholder */
    int64_t exit_position; /* POSITION_NEVER if it has not exited */
    int64_t gone_from;
    int64_t untraced_until;
    GArray *names;
    GArray *visits; /* these two are of struct time_span */
    GArray *untraced;
};

struct cpu_copy {
    GArray *turns;
    GArray *idle_untraced;
};

struct machine_copy {
    GArray *processes;
    GArray *threads; /* in order of birth */
    GArray *cpus;
    GArray *anyone_untraced;
    GArray *cpu_spaces;    /* of struct space_copy */
    GArray *domain_spaces; /* likewise */
    struct space_copy global;
};

void machine_copy_clear(struct machine_copy *copy);

/* For one that has come from outside: whether it is in order, and its indexes are in range. */
bool machine_copy_is_valid(const struct machine_copy *copy);

/* The rest is for the machine's parts. */

struct kernel_spaces;
struct pokes;

struct space_copy space_copy_of(const struct space *space, struct copied_span span);
void space_copy_restore(const struct space_copy *copy, struct space *space, struct pokes *pokes);

void kernel_spaces_copy(const struct kernel_spaces *spaces, struct copied_span span,
                        struct machine_copy *copy);
void kernel_spaces_restore(struct kernel_spaces *spaces, const struct machine_copy *copy,
                           struct pokes *pokes);

/* The entries of a dated array that matter to the span, with `before` more from before it. */
GArray *dated_array_copy(GArray *array, struct copied_span span, guint before);
