/*
 * A copy of one thread's counts, for a query. Copying needs no names, so it is all that is done
 * under the thread's lock. Filtering and naming, which may wait for helper processes, come after.
 *
 * It refers to its pass's labels and links by number.
 */
#pragma once

#include "daemon/replay/graph/frozen.h"

struct thread_profile {
    /* From ROOT_NODE on; parents come before their children. They are packed as frozen ones are. */
    struct frozen_node *nodes;
    uint32_t end;
    struct link_log links; /* empty unless it was asked for */

    /* The rest is private. */
    GArray *large_counts;
    uint64_t time_mask;
};

/*
 * Where a thread's contexts are. The graph must be flushed, and has only unread counts if it is
 * frozen.
 */
struct profile_source {
    const struct graph *graph;
    const struct frozen *frozen;
};

/*
 * With `unread`, the copy has its counts. If those are few, it has only the nodes that lead to
 * them.
 */
struct thread_profile *thread_profile_new(struct profile_source source, const struct unread *unread,
                                          bool with_links);
void thread_profile_free(struct thread_profile *profile);

static inline struct node_counts thread_profile_counts(const struct thread_profile *profile,
                                                       uint32_t node)
{
    struct frozen packed = {.nodes = profile->nodes, .large_counts = profile->large_counts};
    struct node_counts counts = frozen_counts(&packed, node);
    counts.nanoseconds &= profile->time_mask;
    return counts;
}

static inline void thread_profile_zero(struct thread_profile *profile, uint32_t node)
{
    profile->nodes[node].counts = 0;
}

/* From now on, every node's time reads as 0. */
static inline void thread_profile_ignore_time(struct thread_profile *profile)
{
    profile->time_mask = 0;
}
