/*
 * This folder reads what debuggers and probes save from Arm boards: snapshots, and bare dumps of
 * trace. Both are specific to Arm, so unlike perf/, all of this folder may depend on CoreSight and
 * Arm's ELF files.
 */
#include "client/input/snapshot/bare_dump.h"
#include "client/input/snapshot/snapshot.h"

const struct board_reader board_reader_arm = {
    .open_snapshot = snapshot_open,
    .open_bare_dump = bare_dump_open,
    .looks_like_bare_dump = bare_dump_has_sync_point,
};
