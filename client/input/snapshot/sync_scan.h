/*
 * Finds the sync points in a dump of trace, which show how it is laid out. It reads the bytes both
 * as raw trace and as formatter frames, and only counts: the daemon does the real deframing. Not
 * thread-safe.
 */
#pragma once

#include "client/input/common/file.h"

#define SYNC_SCAN_IDS 0x70 /* the rest are reserved */

/* What one stream's sync points say. */
struct sync_points {
    uint64_t etm4;  /* or ETE */
    uint64_t older; /* ETMv3 or PTM */
    bool counts_cycles;
    bool traces_more; /* conditional instructions, or loads and stores, besides branches */
};

struct sync_scan {
    struct sync_points raw;
    struct sync_points framed[SYNC_SCAN_IDS];
    unsigned id_count; /* how many different IDs the formatter frames would have */
    bool has_reserved_id;
    bool has_port_sync;
};

/*
 * An ITM's sync points look like ETMv3's. So unless `takes_any` is set, a sync point counts only if
 * an I-sync or a trace info packet comes straight after it.
 */
void sync_scan_file(struct sync_scan *scan, struct file *file, bool takes_any);

/* The sync points of all IDs. */
uint64_t sync_scan_count_framed(const struct sync_scan *scan);

static inline uint64_t sync_points_count(const struct sync_points *points)
{
    return points->etm4 + points->older;
}
