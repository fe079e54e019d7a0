/* Reads a snapshot in Arm's Debug and Trace Snapshot format. */
#pragma once

#include "client/input/common/format.h"

/* The path is that of its snapshot.ini. */
struct input *snapshot_open(const char *path, const struct input_options *options, GError **error);
