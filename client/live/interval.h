/* What was decoded between two surveys. Any thread may call. */
#pragma once

#include "client/live/poll_result.h"

/*
 * `earlier` may be NULL. The daemon merges threads some time after they exit, so the result has
 * one or two threads for each service and name, whose IDs mean nothing. Those of one service are
 * side by side.
 */
struct profile *interval_between(const struct poll_result *earlier, const struct poll_result *later,
                                 GError **error);
