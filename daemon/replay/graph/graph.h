/*
 * One thread's calling-context tree, with a count for each block in each context and for each
 * branch. Replay finds its way through it by cached links, so counting costs almost nothing.
 * Nothing in it is freed or moved before the graph is. One worker at a time may use it.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/image/functions.h"
#include "daemon/replay/graph/cell_table.h"
#include "daemon/replay/stack/stack.h"

enum entry_kind {
    ENTRY_CALL,
    ENTRY_JUMP,   /* to the function's start */
    ENTRY_STRAY,  /* a jump into its middle, or falling into it */
    ENTRY_RETURN, /* a return that matched no call */
    ENTRY_UNSEEN,
    ENTRY_FIRST, /* it has no caller: its thread or goroutine began with it */
};

#define NO_SITE UINT64_MAX

struct node {
    /* These tell nodes apart. */
    struct node *parent;             /* NULL for the root, which stands for no function */
    const struct flow_code *code;    /* its dso is NULL if nothing was mapped */
    const struct function *function; /* NULL if its bounds are not known */
    uint64_t site;                   /* an offset in the parent's dso */
    uint8_t entry;

    uint8_t mode;    /* of the function, when it was first seen here */
    bool jumps_loop; /* of an anchor: see paths.c */
    uint32_t depth;
    struct node *last_call; /* the node of the last call: itself, or one that jumped to it */
    struct cell_table *table;
    uint64_t calls; /* apart from those that moves have counted */
    uint32_t number;
};

/* Whether it is a root only because its callers are not known. */
static inline bool node_is_unrooted(const struct node *node)
{
    return node->depth == 1 && node->entry != ENTRY_FIRST;
}

/* One block in one context. It fills a cache line. */
struct cell {
    struct cell_table_key key; /* its node, and its block's word as if not taken */
    /* If not taken and if taken: the next cell, if that is a plain step; else `graph_nowhere`. */
    struct cell *next[2];
    uint64_t counts[2];
    struct move *move; /* the last that it made */
    uint32_t number;
};

/* A way on from a cell that is not a plain step within its function. */
struct move {
    /* Its cell, and the word that it leads to, but with the bit that says if the cell's is taken.
     */
    struct cell_table_key key;
    const struct flow_code *code; /* NULL where trace ends */
    struct cell *to;              /* NULL if it cannot be taken without asking the stack */
    uint64_t count;
    uint32_t number;
    uint8_t effect;
    bool enters; /* each time counts as a call of the node that it leads to */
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

/* Stands for a move's target if that is not a block. */
static inline flow_word graph_word_for_offset(uint64_t offset)
{
    return offset << 2 | FLOW_EVENT;
}

/* A tally has these for each number that a cell, a move or a node can have. */
enum tally_column {
    TALLY_NOT_TAKEN,
    TALLY_TAKEN,
    TALLY_MOVE,
    TALLY_CALLS,
    TALLY_COLUMNS,
};

/* Memory that is freed all at once. */
struct arena {
    GPtrArray *slabs;
    size_t item_size;
    size_t used; /* of the last slab's items */
    uint32_t count;
};

struct graph {
    struct node *root;
    uint32_t max_depth;
    uint64_t refusals; /* how often a context went without a node of its own */
    /* Arrays of counts, which graph_count() also adds to. The user keeps this list. */
    GPtrArray *tallies;

    /* The rest is for this folder. */
    struct budget *budget;
    size_t charged;
    struct arena nodes;
    struct arena cells;
    struct arena moves;
    GHashTable *node_set;
    GHashTable *codes;
    const struct flow_code *recent_codes[8];
};

/* It matches no word, and leads nowhere. */
extern struct cell graph_nowhere;

void graph_init(struct graph *graph, struct budget *budget, uint32_t max_depth);
void graph_clear(struct graph *graph);

const struct flow_code *graph_intern_new_code(struct graph *graph, const struct flow_code *code);

static inline size_t graph_code_slot(const struct flow_code *code)
{
    return (size_t)((code->bias >> 12) * UINT64_C(0x9e3779b97f4a7c15) >> 61);
}

/* Equal codes get one pointer, which is what the calls below take. */
static inline const struct flow_code *graph_intern_code(struct graph *graph,
                                                        const struct flow_code *code)
{
    const struct flow_code *recent = graph->recent_codes[graph_code_slot(code)];
    return recent && flow_codes_equal(recent, code) ? recent : graph_intern_new_code(graph, code);
}

/* These find the thing, or else make it. */
struct cell *graph_cell(struct graph *graph, struct node *node, flow_word word);
struct move *graph_move(struct graph *graph, struct cell *from, flow_word word,
                        const struct flow_code *code);

/* Past a limit, the function gets a node under the root instead. */
struct node *graph_node(struct graph *graph, const struct node *like);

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

/* Visits the items in the order that they were made. */
void arena_for_each(const struct arena *arena, void (*visit)(const void *item, void *user_data),
                    void *user_data);
