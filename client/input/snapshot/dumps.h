/* Sends a snapshot's memory dumps and ELF files as images and mappings. One thread: the agent's. */
#pragma once

#include "client/input/common/feed.h"
#include "client/input/snapshot/device.h"

/*
 * Sends those of every memory, and of each core that one of the units traces. Files are named
 * relative to the index. One that cannot be read is a warning. `programs` are for every core.
 */
bool dumps_send(struct feed *feed, const struct ini_file *index, const GPtrArray *devices,
                const GArray *units, const GPtrArray *programs, GError **error);
