/* What ran in each of a tree's contexts. One thread at a time may use it. */
#pragma once

#include "daemon/replay/graph/link_log.h"

/* These are the context's own, without its callees'. */
struct node_counts {
    uint64_t calls;
    uint64_t instructions;
    uint64_t nanoseconds;
};

static inline bool node_counts_are_zero(const struct node_counts *counts)
{
    return (counts->calls | counts->instructions | counts->nanoseconds) == 0;
}

static inline void node_counts_add(struct node_counts *sum, struct node_counts more)
{
    sum->calls += more.calls;
    sum->instructions += more.instructions;
    sum->nanoseconds += more.nanoseconds;
}

/* Empty when zeroed. */
struct counts {
    struct node_counts *nodes; /* those from `end` on have none */
    uint32_t end;
    uint32_t capacity;
    struct link_log links;
};

void counts_clear(struct counts *counts);

/* How many bytes it holds. */
size_t counts_size(const struct counts *counts);

/* The slow path of counts_of(). */
void counts_extend(struct counts *counts, uint32_t end);

static inline struct node_counts *counts_of(struct counts *counts, uint32_t node)
{
    if (G_UNLIKELY(node >= counts->end))
        counts_extend(counts, node + 1);
    return &counts->nodes[node];
}

static inline struct node_counts counts_read(const struct counts *counts, uint32_t node)
{
    return node < counts->end ? counts->nodes[node] : (struct node_counts){0};
}

/* Adds the counts of `from`, each under `map[node]`. */
void counts_add_all(struct counts *counts, const struct counts *from, const uint32_t *map);
