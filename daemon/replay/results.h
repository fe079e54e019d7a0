/*
 * What becomes of a thread's counts outside of replay: freezing them while it is idle, taking in
 * those of other threads, and copying them for queries. For replayer.c.
 */
#pragma once

#include "daemon/replay/follow_state.h"
#include "daemon/replay/graph/thread_profile.h"

/* It starts zeroed, but for `follow`. */
struct results {
    struct follow_state *follow;
    struct frozen *frozen; /* if set, this has the counts, and the graph has only the unread ones */
    GQueue arrivals;       /* the counts of other threads, which have yet to be added */
};

void results_clear(struct results *results);

/* Nothing may use the graph between these two. Either may be called twice. */
void results_freeze(struct results *results);
void results_thaw(struct results *results);

/* Takes the counts of a thread that has ended. This is quick, as adding them is left for later. */
void results_take(struct results *results, struct results *from);

/* Adds what has been taken, and merges cold contexts if the budget needs that. */
void results_tidy(struct results *results);

/* Call after links_forget(), with its result. */
void results_renumber_links(struct results *results, const uint32_t *map);

/* How many bytes they hold. */
size_t results_size(const struct results *results);

/* The same, if merging contexts could make that less; else 0. */
size_t results_reducible_size(const struct results *results);

/* See the functions of replayer.h that have these names. */
struct thread_profile *results_copy_profile(struct results *results, bool with_links);
struct thread_profile *results_copy_changes(struct results *results, uint64_t bookmark,
                                            bool with_links);
void results_drop_bookmark(struct results *results, uint64_t bookmark);
