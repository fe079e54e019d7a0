/*
 * The steps that a thread has taken lately. A cell is one link taken from one context: it says
 * which context comes next and what happens to the stack, and it counts. So replay's hot loop reads
 * and writes one cell for each run, and nothing else of the graph.
 *
 * A cell has one slot, and pushes out whichever was there. What is in the cache never changes a
 * result. One thread at a time may use it.
 */
#pragma once

#include "daemon/replay/graph/links.h"

enum {
    CELL_LINK_MASK = (1 << LINK_NUMBER_BITS) - 1,
    CELL_ENTERS = 1 << LINK_NUMBER_BITS, /* each time it is taken is a call of the next context */
    CELL_LEAVES = 2 << LINK_NUMBER_BITS, /* it is a jump to another context */
    CELL_DEPTH_SHIFT = 30,
};

/* Where a step leads. */
struct cell_step {
    uint32_t to;
    /* Its link, the flags above, and in the top two bits what it adds to the depth of the stack. */
    uint32_t details;
};

static inline int cell_depth_change(struct cell_step step)
{
    return (int32_t)step.details >> CELL_DEPTH_SHIFT;
}

/* Two fill a cache line. An empty one is zeroed. */
struct cell {
    flow_word words;     /* as in its link's key */
    uint32_t from;       /* the context before it */
    uint32_t return_tag; /* of a call or a return: see stack_return_tag() */
    struct cell_step step;
    /* Since it was last emptied: how often it was taken, and in the upper half for how long. */
    uint64_t counts;
};

struct cell_cache {
    struct cell *cells;
    uint32_t mask;
    uint32_t fills; /* whoever fills a cell counts that here */

    /* The rest is private. */
    uint32_t node_end; /* as of the last look at `fills` */
    uint32_t refills;
    void *memory;
};

void cell_cache_init(struct cell_cache *cache);
void cell_cache_clear(struct cell_cache *cache);

static inline size_t cell_cache_size(const struct cell_cache *cache)
{
    return (cache->mask + (size_t)1) * sizeof(struct cell);
}

/* The context comes from the last cell, so as little as possible is done with it. */
static inline size_t cell_cache_index(uint32_t from, flow_word words, uint32_t mask)
{
    return (from + (uint32_t)(words * UINT64_C(0x9e3779b97f4a7c15) >> 48)) & mask;
}

/* Whether it is too small for the thread, and could be larger. `node_end` is its tree's `end`. */
bool cell_cache_is_crowded(struct cell_cache *cache, uint32_t node_end);

/* Its cells stay. */
void cell_cache_grow(struct cell_cache *cache);
