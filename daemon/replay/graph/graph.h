/*
 * One thread's call graph: a tree with a "node" for each calling context, and exact counts.
 *
 * A "cell" is one block in one context, and counts how often it ran. Each cell links to the cells
 * that followed it, so replay finds its way by pointers, and counting costs almost nothing. Falling
 * through or a direct jump within a function is a direct link. Anything else (a call, a return, an
 * indirect jump) is a "move", which has a count of its own and remembers what it does to the stack.
 *
 * The graph only stores. paths.h decides which node a thread is in, and queries get a copy of the
 * counts. Nothing in a graph is freed or moved before the graph is. Its replayer owns it, and one
 * thread at a time may use it.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/image/functions.h"
#include "daemon/replay/graph/cell_table.h"
#include "daemon/replay/graph/thread_profile.h"

/* How a function was entered. */
enum entry_kind {
    ENTRY_CALL,
    ENTRY_JUMP,   /* to the function's start */
    ENTRY_MIDDLE, /* a jump into its middle, or falling into it */
    ENTRY_RETURN, /* a return that matched no call */
    ENTRY_UNSEEN, /* the trace does not show how */
    ENTRY_FIRST,  /* it has no caller: its thread or goroutine began with it */
};

#define NO_SITE NO_OFFSET

struct node {
    /* Two nodes are the same context if these five are equal. */
    struct node *parent;             /* NULL for the root, which stands for no function */
    const struct flow_code *code;    /* its dso is NULL if nothing was mapped */
    const struct function *function; /* NULL if its bounds are not known */
    uint64_t site;                   /* of the call, as an offset in the parent's dso; or NO_SITE */
    uint8_t entry;                   /* an enum entry_kind */

    uint8_t mode;    /* of the function, when it was first seen here */
    bool jumps_loop; /* a chain of jumps from this call has looped: see paths.c */
    uint32_t depth;
    struct node *last_call; /* itself if it was called; else the node that began the jumps */
    struct cell_table *table;
    uint64_t calls;  /* not including those that moves count: see `enters` */
    uint32_t number; /* from 0, in order of creation; cells and moves likewise */
};

/* Whether it hangs from the root only because its callers are not known. */
static inline bool node_is_unrooted(const struct node *node)
{
    return node->depth == 1 && node->entry != ENTRY_FIRST;
}

/* One block in one context. It fills a cache line. */
struct cell {
    struct cell_table_key key; /* its node, and its block's word as if not taken */
    /*
     * The direct links: the next cell if the branch is not taken, and if it is. Each is
     * `graph_no_cell` if there is none.
     */
    struct cell *next[2];
    uint64_t counts[2];
    struct move *move; /* the move that it made last, which is tried first */
    uint32_t number;
};

/* A way from one cell to another that is not a direct link. */
struct move {
    /*
     * The cell that it leaves, and the word of the block that it leads to. The word's FLOW_TAKEN
     * bit says whether the branch of the cell that it leaves was taken.
     */
    struct cell_table_key key;
    const struct flow_code *code; /* NULL where trace ends */
    struct cell *to;              /* NULL if it cannot be taken without asking the stack */
    uint64_t count;
    uint32_t number;
    uint8_t effect; /* the stack's enum effect, if `to` is set */
    bool enters;    /* each time it is taken is a call of the node that it leads to */
};

static inline struct node *cell_node(const struct cell *cell)
{
    return cell->key.owner;
}

static inline const struct flow_code *cell_code(const struct cell *cell)
{
    return cell_node(cell)->code;
}

static inline const struct block *cell_block(const struct cell *cell)
{
    return flow_block(cell->key.word);
}

static inline const struct cell *move_source(const struct move *move)
{
    return move->key.owner;
}

/* The word for a move's target that is not a block, as when an interrupt comes first. */
static inline flow_word graph_word_for_offset(uint64_t offset)
{
    return offset << 2 | FLOW_EVENT;
}

/* Where a move from the dso leads, as `target` in struct counted_branch. */
uint64_t graph_branch_target(const struct dso *from, flow_word word, const struct flow_code *code);

/*
 * A tally is a second set of counts, for only part of the thread's time: see observers.h. It is an
 * array of uint64_t, indexed by `number` * TALLY_COLUMNS + column, where `number` is that of a
 * cell, a move or a node.
 */
enum tally_column {
    TALLY_NOT_TAKEN,
    TALLY_TAKEN,
    TALLY_MOVE,
    TALLY_CALLS,
    TALLY_COLUMNS,
};

/* Items of one size that never move, and are freed all at once. */
struct arena {
    GPtrArray *slabs;
    size_t item_size;
    size_t used; /* of the last slab's items */
    uint32_t count;
};

struct graph {
    struct node *root;
    uint32_t max_depth;
    uint64_t refusals; /* how often a limit has denied a context a node of its own */
    /* The tallies that graph_count() adds to for now. The graph's owner sets this list. */
    GPtrArray *tallies;

    /* The rest is for this folder. */
    struct budget *budget;
    size_t charged;
    struct arena nodes;
    struct arena cells;
    struct arena moves;
    struct cell_table_pool tables;
    GHashTable *node_set;
    GHashTable *codes;
    const struct flow_code *recent_codes[8];
};

/* Stands in for a missing link. It matches no word, so the hot loop needs no test for NULL. */
extern struct cell graph_no_cell;

/* The graph's memory is charged to the budget as profile bytes. */
void graph_init(struct graph *graph, struct budget *budget, uint32_t max_depth);
void graph_clear(struct graph *graph);

/* The slow path of graph_intern_code(). */
const struct flow_code *graph_intern_new_code(struct graph *graph, const struct flow_code *code);

static inline size_t graph_code_slot(const struct flow_code *code)
{
    return (size_t)((code->bias >> 12) * UINT64_C(0x9e3779b97f4a7c15) >> 61);
}

/* Returns one pointer for all equal flow_codes. Nodes and moves take only such pointers. */
static inline const struct flow_code *graph_intern_code(struct graph *graph,
                                                        const struct flow_code *code)
{
    const struct flow_code *recent = graph->recent_codes[graph_code_slot(code)];
    return recent && flow_codes_equal(recent, code) ? recent : graph_intern_new_code(graph, code);
}

/* These find the cell or the move, and make it if it is new. */
struct cell *graph_cell(struct graph *graph, struct node *node, flow_word word);
struct move *graph_move(struct graph *graph, struct cell *from, flow_word word,
                        const struct flow_code *code);

/*
 * Finds or makes the node for the context that `like` describes. Past the depth limit or the
 * budget, a new context gets its function's node under the root instead, so that counts stay exact.
 */
struct node *graph_node(struct graph *graph, const struct node *like);

/* NULL if there is none. */
static inline struct move *graph_find_move(struct cell *from, flow_word word,
                                           const struct flow_code *code)
{
    struct cell_table_key key = {from, word};
    uint32_t slot = cell_table_hash(key);
    struct move *move = NULL;
    do {
        move = (struct move *)cell_table_find(cell_node(from)->table, key, &slot);
    } while (move && move->code != code);
    return move;
}

void graph_add_to_tallies(struct graph *graph, uint32_t number, enum tally_column column);

/* Adds one to a count in the graph, and to the same count in the current tallies. */
static inline void graph_count(struct graph *graph, uint64_t *count, uint32_t number,
                               enum tally_column column)
{
    ++*count;
    if (G_UNLIKELY(graph->tallies->len > 0))
        graph_add_to_tallies(graph, number, column);
}

static inline void graph_count_call(struct graph *graph, struct node *node)
{
    graph_count(graph, &node->calls, node->number, TALLY_CALLS);
}

/* With a tally, its counts are used in place of the graph's. The caller frees the copy. */
struct thread_profile *graph_copy_profile(const struct graph *graph, const GArray *tally,
                                          struct profile_parts parts);

/* Visits the items in the order that they were made. */
void arena_for_each(const struct arena *arena, void (*visit)(const void *item, void *user_data),
                    void *user_data);
