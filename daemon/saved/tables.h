/*
 * The tables of a saved capture. A table's rows are structs of the daemon, and each of its columns
 * says where in that struct one number is. So one description serves for copying a struct out, for
 * checking it on the way back in, and for the saved file.
 *
 * Users store these. A name or a number here must keep its meaning: see proto/saved-format.md.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SAVED_VERSION = 1
};

/* A file has them in this order. */
enum table_id {
    TABLE_CAPTURE,
    TABLE_STREAMS,
    TABLE_REGISTERS,
    TABLE_CHUNKS,
    TABLE_CHUNK_MARKS,
    TABLE_STREAM_STATES,

    TABLE_FILES,
    TABLE_MACHINE,
    TABLE_PROCESSES,
    TABLE_THREADS,
    TABLE_THREAD_NAMES,
    TABLE_CPUS,
    TABLE_TURNS,
    TABLE_SPANS,
    TABLE_SPACES,
    TABLE_MAPPINGS,

    TABLE_THREAD_STATES,
    TABLE_FORK_POINTS,
    TABLE_FORK_STACKS,
    TABLE_REPLAYS,
    TABLE_FRAMES,
    TABLE_PARKED_STACKS,
    TABLE_ALTERNATIVES,
    TABLE_MERGED_FUNCTIONS,
    TABLE_CONTEXTS,
    TABLE_LOOPS,
    TABLE_OPEN_CALLS,
    TABLE_CALLCHAINS,
    TABLE_STACK_SAMPLES,
    TABLE_SAMPLED_FRAMES,

    TABLE_IMAGES,
    TABLE_SEGMENTS,
    TABLE_SYMBOLS,
    TABLE_ALIASES,
    TABLE_FUNCTIONS,
    TABLE_CALL_SITES,
    TABLE_CATCH_RANGES,
    TABLE_PATCH_SITES,
    TABLE_DEBUG_PIECES,
    TABLE_COUNT,
};

enum column_kind {
    COLUMN_SIGNED,
    COLUMN_UNSIGNED, /* one of 64 bits is saved as the signed number with the same bits */

    /* These are pointers. Each is saved as 0 for NULL, and otherwise as its comment says. */
    COLUMN_TEXT,     /* const char *; as text */
    COLUMN_NAME,     /* const struct name *; as text */
    COLUMN_BYTES,    /* GBytes *; as those bytes */
    COLUMN_DSO,      /* its row in TABLE_FILES, from 1 */
    COLUMN_THREAD,   /* its row in TABLE_THREADS, from 1 */
    COLUMN_SYMBOL,   /* its offset plus 1, in the file of the nearest dso column before it */
    COLUMN_FUNCTION, /* likewise */
    COLUMN_LIST,     /* a GArray; how many of the next rows of another table it has */
    COLUMN_ROW,      /* one row of another table; likewise */
};

struct column {
    const char *name;
    enum column_kind kind;
    uint16_t offset;
    uint8_t size;
    bool is_required;    /* a pointer must not be NULL */
    bool is_in_symbol;   /* it is an offset, and the column before it is the symbol there */
    enum table_id table; /* of a list or a row */
    int64_t least;       /* of a number; it is also limited by its size */
    int64_t most; /* of a number, of the bytes of a text or some bytes, or of the rows of a list */
};

struct table {
    const char *name;
    const struct column *columns;
    size_t column_count;
    size_t row_size;
    bool is_counted; /* its rows are made with g_atomic_rc_box, and a list of them has pointers */
};

extern const struct table saved_tables[TABLE_COUNT];

static inline bool column_is_text(const struct column *column)
{
    return column->kind == COLUMN_TEXT || column->kind == COLUMN_NAME;
}
