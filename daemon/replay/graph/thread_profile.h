/*
 * A copy of one thread's counts, for a query. Copying needs no names, so it is all that is done
 * under the thread's lock. Filtering and naming, which may wait for helper processes, come after.
 *
 * It refers to its pass's labels and links by number.
 */
#pragma once

#include "daemon/replay/graph/frozen.h"

/* A calling context. */
struct counted_node {
    uint32_t parent;
    uint32_t label;
    struct node_counts counts;
};

struct thread_profile {
    struct counted_node *nodes; /* from ROOT_NODE on; parents come before their children */
    uint32_t end;
    struct link_log links; /* empty unless it was asked for */
};

/* Where a thread's contexts are. The graph must be flushed, and has only tallies if it is frozen.
 */
struct profile_source {
    const struct graph *graph;
    const struct frozen *frozen;
};

/* With a tally, the copy has its counts, and only the nodes that lead to those. */
struct thread_profile *thread_profile_new(struct profile_source source, const struct tally *tally,
                                          bool with_links);
void thread_profile_free(struct thread_profile *profile);
