/* Works out what was decoded between two polls. Any thread may call. */
#pragma once

#include "client/live/poll_result.h"

/*
 * `earlier` may be NULL, which gives everything since the start. The daemon merges threads some
 * time after they exit, so single threads cannot be followed. The result has one or two threads for
 * each pair of service and comm, with meaningless IDs. The threads of one service are adjacent.
 */
struct profile *interval_between(const struct poll_result *earlier, const struct poll_result *later,
                                 GError **error);
