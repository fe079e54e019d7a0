/* Sends a snapshot's memory dumps and ELF files as images and mappings. One thread: the feed's. */
#pragma once

#include "client/input/common/feed.h"
#include "client/input/snapshot/device.h"

/*
 * Sends the dumps of every memory, and of each core that one of the units traces. Their paths are
 * relative to the index. A file that cannot be read is a warning. `programs` are mapped for every
 * core.
 */
bool dumps_send(struct feed *feed, const struct ini_file *index, const GPtrArray *devices,
                const GArray *units, const GPtrArray *programs, GError **error);
