/* What was decoded between two surveys. Any thread may call. */
#pragma once

#include <jansson.h>

#include "client/profile/profile.h"

/*
 * `earlier` may be NULL. The daemon merges threads some time after they exit, so the result has
 * one or two threads for each service and name, whose IDs mean nothing. Those of one service are
 * side by side.
 */
struct profile *interval_between(const json_t *earlier, const json_t *later, GError **error);
