/*
 * A CallTree of the interface file, before it is written. It holds one thread's contexts or the sum
 * of several threads'. Code is named by the numbers of places: see locations.h. One thread at a
 * time may use it.
 */
#pragma once

#include "daemon/render/locations.h"
#include "daemon/replay/graph/counts.h"

enum {
    TOP_CONTEXT = 0 /* stands for no function, and is the parent of the outermost ones */
};

struct context {
    uint32_t parent; /* has a lower index */
    uint32_t function;
    uint32_t site; /* or NO_PLACE */
    union {
        uint32_t first_child; /* private */
        uint32_t descendants; /* for summaries.c, which adds no more contexts */
    };
    struct node_counts counts;
};

/* The share of a context's instructions that ran at one place. */
struct place_count {
    uint32_t context;
    uint32_t place;
    uint64_t instructions;
};

/* What ran below a context, in contexts that were left out. */
struct hidden_counts {
    uint32_t context;
    uint32_t contexts;
    uint64_t instructions;
    uint64_t nanoseconds;
};

struct call_tree {
    struct context *contexts;
    uint32_t end;
    GArray *unrooted; /* of uint32_t, rising: the outermost contexts whose callers are not known */
    GArray *places;   /* of struct place_count */
    GArray *hidden;   /* of struct hidden_counts, by context; NULL unless the tree is a summary */

    /* The rest is private. */
    uint32_t capacity;
    uint32_t *slots; /* a hash table of the contexts that are not first children */
    size_t slot_mask;
    uint32_t latest; /* that was found */
    guint sorted_places;
};

void call_tree_init(struct call_tree *tree);
void call_tree_clear(struct call_tree *tree);

/* Call one of these before adding up to `count` contexts. The second is for call_tree_find(). */
void call_tree_reserve(struct call_tree *tree, uint32_t count);
void call_tree_reserve_to_find(struct call_tree *tree, uint32_t count);

/* For a tree in which call_tree_find() is never used. */
static inline uint32_t call_tree_append(struct call_tree *tree, uint32_t parent, uint32_t function,
                                        uint32_t site)
{
    tree->contexts[tree->end] =
        (struct context){.parent = parent, .function = function, .site = site};
    return tree->end++;
}

static inline bool context_is(const struct context *context, uint32_t parent, uint32_t function,
                              uint32_t site)
{
    return ((context->parent ^ parent) | (context->function ^ function) | (context->site ^ site)) ==
           0;
}

static inline uint32_t *call_tree_slot(const struct call_tree *tree, uint32_t parent,
                                       uint32_t function, uint32_t site)
{
    /* A parent is mostly near the one before, so its slots are near those too, and in the cache. */
    size_t slot = 2 * (size_t)parent + ((function + (site << 16)) * UINT32_C(0x9e3779b1) >> 20);
    for (size_t step = (function + site) * 2 + 1;; slot += step) {
        uint32_t *entry = &tree->slots[slot & tree->slot_mask];
        if (*entry == TOP_CONTEXT || context_is(&tree->contexts[*entry], parent, function, site))
            return entry;
    }
}

/* Finds the context, or adds it. */
static inline uint32_t call_tree_find(struct call_tree *tree, uint32_t parent, uint32_t function,
                                      uint32_t site)
{
    /* Threads of one program come to their contexts in much the same order. */
    uint32_t next = tree->latest + 1;
    if (next < tree->end && context_is(&tree->contexts[next], parent, function, site))
        return tree->latest = next;
    uint32_t *entry = &tree->contexts[parent].first_child;
    if (*entry != TOP_CONTEXT && !context_is(&tree->contexts[*entry], parent, function, site))
        entry = call_tree_slot(tree, parent, function, site);
    if (*entry == TOP_CONTEXT)
        *entry = call_tree_append(tree, parent, function, site);
    return tree->latest = *entry;
}

/* Sorts `places` by place and then by context, and leaves each pair once. */
void call_tree_sum_places(struct call_tree *tree);

/* Does that if so many may be repeated that it is worth its time. */
void call_tree_tidy_places(struct call_tree *tree);
