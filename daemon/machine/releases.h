/*
 * Decides when a machine's idle images must give way, and which.
 *
 * An agent that renews its images can always send one again. Its idle images go once the user has
 * spent half of a budget, which is before runs are refused or closed captures are dropped. Any
 * other agent may count on an image for the whole capture, so those go only if new code would be
 * lost.
 */
#pragma once

#include "daemon/machine/dso.h"

/* Whether the budgets call for some to go. It needs no lock. */
bool releases_are_due(const struct idle_dsos *idle);

/*
 * The dsos whose images should go, leaving out those in the set `needed`. `for_image` says that an
 * image has found no room. Hold the machine's lock. The caller frees the array.
 */
GPtrArray *releases_choose(const struct idle_dsos *idle, GHashTable *needed, bool for_image);

/* Whether nothing but the need for room keeps the dso's image. Hold the machine's lock. */
static inline bool releases_allow(const struct dso *dso)
{
    return dso->idle && dso->offered_round != dso->idle_dsos->round;
}
