/*
 * Sends a snapshot's memory dumps and ELF files as images and mappings. Only the feed's thread may
 * call.
 */
#pragma once

#include "client/input/common/feed.h"
#include "client/input/snapshot/device.h"

/*
 * Sends the dumps of every memory device, and of each core that one of the units traces. Their
 * paths are relative to `index`, the snapshot.ini. A file that cannot be read gives a warning.
 * `programs` are mapped for every core.
 */
bool dumps_send(struct feed *feed, const struct ini_file *index, const GPtrArray *devices,
                const GArray *units, const GPtrArray *programs, GError **error);
