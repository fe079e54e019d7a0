/*
 * One thread's call graph: a tree with a node for each calling context, and exact counts.
 *
 * The newest counts are in the cache of cells, and move to `counts` when their cell is pushed out
 * or the cache is flushed. When the graph outgrows its share of the budget, its coldest contexts
 * are merged. Its replayer owns it, and one thread at a time may use it.
 */
#pragma once

#include "daemon/replay/graph/cell_cache.h"
#include "daemon/replay/graph/unread.h"

enum {
    /* A graph may hold this much even when the budget is spent. */
    GRAPH_ASSURED_BYTES = 64 << 10
};

/* The functions on the path to some node, by depth. Only paths.c uses it. */
struct known_path {
    uint32_t *nodes;
    uint32_t *functions;
    uint32_t length;
    uint32_t capacity;
};

struct graph {
    struct links *links;
    struct tree tree;
    struct counts counts;
    struct cell_cache cache;
    struct unread_list unread; /* flush the cache before adding to this list */
    bool has_unflushed_cells;  /* whoever counts in cells sets this */
    struct known_path path;
    /* The numbers of the labels under whose calls jumps have looped, or NULL: see paths.c. */
    GHashTable *looped;
    bool is_paused; /* nothing is counted; flush the cache before changing this */
    uint32_t max_depth;
    uint64_t refusals;  /* how often the budget has cost contexts or a branch's count */
    uint64_t overflows; /* how often `max_depth` has cost a context its callers */

    /* The rest is private. */
    size_t charged;
    size_t merged_size; /* what it held after contexts were last merged */
};

/* The graph's memory is charged to the links' budget as profile bytes. */
void graph_init(struct graph *graph, struct links *links, uint32_t max_depth);
void graph_clear(struct graph *graph);

/* Empties it, but for its unread counts, its loops and its codes. */
void graph_empty(struct graph *graph);

/* The entry's link may be NO_LINK. */
static inline void graph_count(struct graph *graph, struct link_count entry,
                               struct node_counts more)
{
    if (G_UNLIKELY(graph->is_paused))
        return;
    node_counts_add(counts_of(&graph->counts, entry.node), more);
    if (entry.link != NO_LINK)
        link_log_add(&graph->counts.links, entry);
    if (G_UNLIKELY(graph->unread.count > 0))
        unread_list_count(&graph->unread, entry, more);
}

static inline void graph_count_call(struct graph *graph, uint32_t node)
{
    graph_count(graph, (struct link_count){.node = node}, (struct node_counts){.calls = 1});
}

/* Moves the cell's counts into the graph. */
static inline void graph_empty_cell(struct graph *graph, struct cell *cell)
{
    uint64_t count = (uint32_t)cell->counts;
    if (count == 0)
        return;
    graph_count(
        graph, (struct link_count){cell->step.to, cell->step.details & CELL_LINK_MASK, count},
        (struct node_counts){cell->step.details & CELL_ENTERS ? count : 0,
                             count * flow_word_instructions(cell->words), cell->counts >> 32});
    cell->counts = 0;
}

/* Does that for all cells. It must be done before any has been taken 2^32 times. */
void graph_flush(struct graph *graph);

/* Flushes the cells and forgets them, for when a step may lead elsewhere than it did. */
void graph_drop_cells(struct graph *graph);

/* Brings the budget up to date with its size. */
void graph_charge(struct graph *graph);

/*
 * Call now and then while the graph grows. It adjusts the cache, the logs and the budget. Returns
 * true if the graph is too large, and graph_merge_cold() should be called.
 */
bool graph_tidy(struct graph *graph);

/*
 * Halves the graph if it can: see cold_contexts.h. `held` points to each index of a node that is
 * kept outside the graph. Those nodes are not merged, and the indexes are updated.
 */
void graph_merge_cold(struct graph *graph, const GPtrArray *held);

/* Call after links_forget(), with its result. */
void graph_renumber_links(struct graph *graph, const uint32_t *map);

/* Up to this many bytes, merging is not worth trying, whatever the budget. */
size_t graph_assured_size(const struct graph *graph);

/* How many bytes it held when it was last tidied. */
static inline size_t graph_size(const struct graph *graph)
{
    return graph->charged;
}
