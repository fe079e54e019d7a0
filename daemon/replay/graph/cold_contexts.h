/*
 * Makes a tree smaller, and loses no count. The contexts in which least has run, with their
 * callees, are cold. All cold contexts below one that is kept become a [merged] node there, with
 * one child for each function. So every function keeps its own counts, and every context that is
 * kept keeps its total. Only the callers between the two are forgotten.
 */
#pragma once

#include "daemon/replay/graph/counts.h"

struct cold_contexts {
    const struct tree *tree;
    const struct counts *counts;
    const uint32_t *held; /* nodes that must be kept, and so their ancestors too; or NO_CONTEXT */
    size_t held_count;
    uint32_t most_kept; /* of the others */
};

/*
 * Fills `merged`, which must be empty and have the tree's codes. Returns the new index of each old
 * node, for the caller to free.
 */
uint32_t *cold_contexts_merge(struct tree *merged, const struct cold_contexts *cold);
