/*
 * Turns the contexts of a pass's threads, which have labels, into those of a call tree, which have
 * places. It asks about each label once.
 */
#pragma once

#include "daemon/render/call_tree.h"
#include "daemon/replay/graph/thread_profile.h"

struct label_places;

/* Borrows both. */
struct label_places *label_places_new(struct labels *labels, struct locations *locations);
void label_places_free(struct label_places *places);

/*
 * The first gives each of the profile's nodes a context of its own. The second adds its counts to
 * the context with the same path, and puts those whose callers are not known under one that says
 * so. Both return the context of each node, for the caller to free.
 */
uint32_t *label_places_copy(struct label_places *places, const struct thread_profile *profile,
                            struct call_tree *tree);
uint32_t *label_places_sum(struct label_places *places, const struct thread_profile *profile,
                           bool with_sites, struct call_tree *tree);
