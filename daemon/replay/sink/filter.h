/*
 * Which threads, times and code someone has asked about. A filter never changes once it is shared,
 * so any thread may test against it. A zeroed filter takes everything.
 */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/image/functions.h"

/* Each set is NULL if it does not limit anything. */
struct filter {
    GHashTable *pids; /* of GINT_TO_POINTER() */
    GHashTable *tids;
    GHashTable *cpus;
    GHashTable *comms; /* of strings */
    GHashTable *dsos;
    GHashTable *symbols;
    bool limits_time;
    int64_t time_from;
    int64_t time_to;
    struct filter *inside; /* its own; if set, only what runs within calls that this one takes */
    _Atomic(struct symbol_filter *) compiled; /* private: made from `symbols` on first use */
};

void filter_clear(struct filter *filter);

/* Whether it takes the thread under some name. */
bool filter_takes_ids(const struct filter *filter, const struct thread *thread);

bool filter_takes_thread(const struct filter *filter, const struct thread *thread,
                         const struct name *comm);
bool filter_takes_cpu(const struct filter *filter, int32_t cpu);

/*
 * Any of the last three may be NULL; the function matters only if there is no symbol. With a set of
 * symbols this may wait for a helper process, so it is for workers.
 */
bool filter_takes_function(const struct filter *filter, const struct dso *dso,
                           const struct symbol *symbol, const struct function *function);

/* The same, for the function that the place is in. */
bool filter_takes_place(const struct filter *filter, const struct place *place);

static inline bool filter_limits_code(const struct filter *filter)
{
    return filter->dsos || filter->symbols;
}

static inline bool filter_takes_time(const struct filter *filter, int64_t time)
{
    return !filter->limits_time || (time >= filter->time_from && time <= filter->time_to);
}
