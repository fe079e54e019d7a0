/* Describes the trace unit of a dump that has no snapshot around it. Any thread may call. */
#pragma once

#include "client/input/snapshot/sync_scan.h"

/*
 * Gives the unit a protocol and registers. Its `profile`, the kind of core, must have been set.
 * `given` has the NAME=VALUE lists of --register, or is NULL. Errors name the path.
 */
bool bare_unit_describe(struct auxtrace_unit *unit, const struct sync_points *points,
                        char *const *given, const char *path, GError **error);
