/*
 * A call graph that is not in use, packed into less than half of its memory. Its nodes keep their
 * indexes. It never changes, so any thread may read it.
 */
#pragma once

#include "daemon/replay/graph/graph.h"

struct frozen_node {
    uint32_t parent : TREE_NODE_BITS;
    uint32_t code : 32 - TREE_NODE_BITS; /* private */
    uint32_t label;
    uint64_t counts; /* see frozen_counts() */
};

struct frozen {
    struct frozen_node *nodes;
    uint32_t end;
    struct link_log links;

    /* The rest is private. */
    GArray *large_counts;
    GArray *unusual_nodes;
    struct budget *budget;
    size_t size;
};

/* Takes the graph's nodes and counts, and leaves it as graph_empty() does. */
struct frozen *frozen_new(struct graph *graph);
void frozen_free(struct frozen *frozen);

/* See link_log_renumber(). This is the one change that it can have. */
void frozen_renumber_links(struct frozen *frozen, const uint32_t *map);

/* Puts them back just as they were, and frees it. */
void frozen_thaw(struct frozen *frozen, struct graph *graph);

enum {
    FROZEN_CALL_BITS = 15,
    FROZEN_INSTRUCTION_BITS = 23,
    FROZEN_TIME_BITS = 25,
};

/* Nearly all nodes' counts fit in 63 bits. Else the top bit is set, and the rest is an index. */
static inline uint64_t frozen_pack(GArray *large_counts, struct node_counts counts)
{
    if (G_LIKELY((counts.calls >> FROZEN_CALL_BITS |
                  counts.instructions >> FROZEN_INSTRUCTION_BITS |
                  counts.nanoseconds >> FROZEN_TIME_BITS) == 0))
        return counts.calls | counts.instructions << FROZEN_CALL_BITS |
               counts.nanoseconds << (FROZEN_CALL_BITS + FROZEN_INSTRUCTION_BITS);
    g_array_append_val(large_counts, counts);
    return UINT64_C(1) << 63 | (large_counts->len - 1);
}

static inline struct node_counts frozen_counts(const struct frozen *frozen, uint32_t node)
{
    uint64_t packed = frozen->nodes[node].counts;
    if (G_UNLIKELY(packed >> 63))
        return g_array_index(frozen->large_counts, struct node_counts, (uint32_t)packed);
    return (struct node_counts){packed & ((1 << FROZEN_CALL_BITS) - 1),
                                packed >> FROZEN_CALL_BITS & ((1 << FROZEN_INSTRUCTION_BITS) - 1),
                                packed >> (FROZEN_CALL_BITS + FROZEN_INSTRUCTION_BITS)};
}

/* How many bytes it holds. */
static inline size_t frozen_size(const struct frozen *frozen)
{
    return frozen->size;
}

/*
 * Adds its counts to another graph, but not to its unread ones. The addresses at which code was
 * mapped are ignored, so that processes of one program share nodes. Returns the graph's index for
 * each node, for the caller to free.
 */
uint32_t *frozen_add_to(const struct frozen *frozen, struct graph *graph);
