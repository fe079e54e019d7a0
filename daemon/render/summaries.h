/*
 * Makes a large call tree small, for a client that would show little of it. Totals stay exact, as
 * `hidden` has what was left out. The tree must have no sites and no counts by place.
 */
#pragma once

#include "daemon/render/call_tree.h"

enum weight {
    WEIGHT_INSTRUCTIONS,
    WEIGHT_TIME,
};

/*
 * The first step for either summary: gives each context the instructions and the time of its
 * callees too, so that TOP_CONTEXT has the whole. It sets has_run[place] for each function that has
 * counts, or has callees that do.
 */
void summary_add_up(struct call_tree *tree, bool *has_run);

static inline uint64_t summary_weight(const struct context *context, enum weight weight)
{
    return weight == WEIGHT_TIME ? context->counts.nanoseconds : context->counts.instructions;
}

/* Leaves out the contexts whose totals are under `least`. */
void summary_prune(struct call_tree *tree, enum weight weight, uint64_t least);

/* Leaves one outermost context for each function. Its callees are hidden, and count once each. */
void summary_flatten(struct call_tree *tree);
