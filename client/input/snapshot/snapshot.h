/*
 * Reads a snapshot in Arm's Debug and Trace Snapshot format. That is a directory whose index,
 * snapshot.ini, names an .ini file for each device. One more, the metadata, says which trace source
 * belongs to which core, and which buffer holds its trace.
 */
#pragma once

#include "client/input/common/format.h"

/* The path is that of its snapshot.ini. */
struct input *snapshot_open(const char *path, const struct input_options *options, GError **error);
