/*
 * The few contexts that a thread is in, copied out of its graph without their counts. That is all
 * that another graph needs in order to go on from there, even one of another pass.
 */
#pragma once

#include "daemon/base/arrays.h"
#include "daemon/replay/graph/graph.h"

enum {
    FIRST_SAVED_CONTEXT = ROOT_NODE + 1 /* the number of the first; the others follow on */
};

struct saved_context {
    uint32_t parent; /* these two are as in struct node */
    uint32_t last_call;
    struct label_key label;
    uint64_t bias; /* of the mapping of the label's dso */
};

/* Either array may be NULL. */
struct saved_contexts {
    GArray *nodes;  /* of struct saved_context, parents first */
    GArray *looped; /* of struct label_key */
};

/*
 * Copies the contexts that `held` points to, with their ancestors, and changes those numbers to the
 * copies'. Their order depends only on the order of `held`.
 */
struct saved_contexts saved_contexts_of(const struct graph *graph, const GPtrArray *held);
void saved_contexts_clear(struct saved_contexts *saved);

/*
 * Adds them, under the same numbers, to a graph that has only its root. One that is too deep for it
 * goes under the root, and counts among its `overflows`.
 */
void saved_contexts_restore(const struct saved_contexts *saved, struct graph *graph);

/* Whether contexts from outside make a tree that has `node`. Sets `depth` to that node's. */
bool saved_contexts_are_valid(const struct saved_contexts *saved, uint32_t node, uint32_t *depth);

/* One more than the highest number. */
static inline uint32_t saved_contexts_end(const struct saved_contexts *saved)
{
    return FIRST_SAVED_CONTEXT + array_length(saved->nodes);
}
