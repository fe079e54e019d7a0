/* The rows of those tables that are not some other part's own struct. Their texts are borrowed. */
#pragma once

#include "daemon/pass/history/start.h"

struct capture_row {
    bool is_timed;
    bool by_timestamps;
    bool has_clock;
    struct trace_clock clock;
    struct time_range range;
    bool is_at_origin;
    struct loss_totals losses;
    int64_t dealt_through;
    uint64_t last_track;
    GArray *samples;
};

struct register_row {
    const char *name;
    uint64_t value;
};

struct stream_row {
    const char *sink;
    int32_t trace_id;
    int32_t cpu;
    const char *protocol;
    const char *profile;
    GArray *registers;
    int64_t watermark;
    int64_t last_buffer;
    int64_t assumed_watermark;
};

struct chunk_row {
    uint32_t stream;
    uint32_t drainer; /* the index plus one; or 0 */
    int64_t late_before;
    GBytes *bytes;
    struct chunk chunk;
};

struct file_row {
    const char *path;
    const char *build_id;
    uint32_t image; /* the index plus one; or 0 */
};

/* Clients make file names of them. NULL is valid. */
static inline bool saved_build_id_is_valid(const char *build_id)
{
    return !build_id || build_id[strspn(build_id, "0123456789abcdef")] == '\0';
}

struct segment_row {
    uint64_t offset;
    uint64_t address;
    GBytes *bytes;
};

struct symbol_row {
    struct symbol symbol; /* with its name's text alone */
    GArray *aliases;      /* of struct alias */
};

struct debug_piece_row {
    uint64_t offset;
    GBytes *bytes;
};

/* The other fields are as in struct image. */
struct image_row {
    bool is_present;
    const char *build_id;
    bool is_linear;
    uint64_t entry;
    uint64_t anchors[ANCHOR_COUNT];
    struct trampoline trampoline;
    bool has_patch_sites;
    bool is_unpatched;
    bool has_keys;
    uint64_t debug_file_size;
    GArray *segments;
    GArray *symbols;
    GArray *functions;
    GArray *call_sites;
    GArray *catch_ranges;
    GArray *patch_sites;
    GArray *debug_pieces;
};
