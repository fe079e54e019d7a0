/*
 * Works out from the counts of links how many instructions each context ran in each block, or on
 * each source line. It is for the threads of one pass.
 */
#pragma once

#include "daemon/render/call_tree.h"
#include "daemon/replay/graph/thread_profile.h"

struct place_counter;

/*
 * Borrows all three. Unless `counts_all_code`, it leaves out the functions in which every place
 * would be named alike: those of known bounds that have no source lines.
 */
struct place_counter *place_counter_new(struct links *links, struct locations *locations,
                                        const struct naming *naming, bool counts_all_code);
void place_counter_free(struct place_counter *counter);

/* Adds to the tree's `places`. The profile must have its links; `contexts` has each node's. */
void place_counter_add(struct place_counter *counter, const struct thread_profile *profile,
                       const uint32_t *contexts, struct call_tree *tree);
