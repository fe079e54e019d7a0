/*
 * Removes the negative counts from a difference between two profiles. They arise when the daemon
 * moves counts that it has already reported, as when it merges a thread that was renamed, or
 * cold contexts. Any thread may call.
 */
#pragma once

#include "client/profile/profile.h"

/* The caller gives this tid to the threads that stand for merged ones. */
#define REBALANCE_MERGED_TID 1

/*
 * Cancels each negative count against the most similar positive ones, which keeps the totals.
 * Whatever cannot be cancelled becomes 0.
 */
void rebalance(struct profile *difference);
