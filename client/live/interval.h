/* What was decoded between two surveys. Any thread may call. */
#pragma once

#include <jansson.h>

#include "client/profile/profile.h"

/*
 * `earlier` may be NULL. The daemon merges threads some time after they exit, so the result has a
 * thread for each name, whose IDs mean nothing. If a renamed thread makes even that inexact, it has
 * one unnamed thread for each capture.
 */
Profile *interval_between(const json_t *earlier, const json_t *later, GError **error);
