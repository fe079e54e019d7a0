/*
 * This folder reads what debuggers and probes save from Arm boards: snapshots, and bare dumps of
 * trace. Both are Arm's own, so unlike perf/ it knows CoreSight and Arm's ELF files throughout.
 */
#include "client/input/snapshot/bare_dump.h"
#include "client/input/snapshot/snapshot.h"

const struct board_reader board_reader_arm = {
    .open_snapshot = snapshot_open,
    .open_bare_dump = bare_dump_open,
    .looks_like_bare_dump = bare_dump_has_sync_point,
};
