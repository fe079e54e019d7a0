/*
 * Settles the negative counts of a difference between two profiles. They arise when the daemon
 * moves counts that it had given before, as when it merges a thread that was renamed.
 * Any thread may call.
 */
#pragma once

#include "client/profile/profile.h"

/* Marks those of the profile's threads that stand for merged ones. */
#define REBALANCE_MERGED_TID 1

/* Takes each from the positive counts that are most like it, so the totals stay. */
void rebalance(struct profile *difference);
