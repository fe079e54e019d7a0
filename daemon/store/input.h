/*
 * What an agent gives a store, and how far that input has got. The interface file defines
 * positions, horizons and watermarks.
 */
#pragma once

#include "daemon/base/blob.h"
#include "daemon/store/chunk.h"

#define DEFAULT_SINK "aux"

struct named_unit {
    const char *sink;
    int32_t trace_id;
    struct unit unit;
};

struct cpu_watermark {
    int32_t cpu;
    int64_t trace;
};

/* A watermark of -1 says nothing. */
typedef struct watermarks {
    int64_t sideband;
    int64_t trace;
    GArray *cpus; /* of struct cpu_watermark; or NULL */
} Watermarks;

static inline void watermarks_clear(struct watermarks *watermarks)
{
    g_clear_pointer(&watermarks->cpus, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Watermarks, watermarks_clear)

/* The fields of AddAux. Its pointers are borrowed. */
struct aux_buffer {
    struct blob bytes;
    bool framed;
    int64_t position;
    int64_t horizon;
    const char *sink; /* or NULL */
    int32_t cpu;
    int32_t trace_id;
    int32_t tid;
    bool truncated;
    bool lost_before;
    bool partial;
    struct watermarks watermarks;
};

/* How far one stream's input has got. */
struct stream_input {
    const struct stream *stream;
    int64_t watermark;
    int64_t last_buffer;   /* the position of the last whole buffer that had trace of it */
    uint64_t buffer_bytes; /* its share of that buffer, or of the next one so far */
    /* Some of its bytes are in an unfinished buffer, and not yet in a chunk. */
    bool is_receiving;
    int64_t receiving_position; /* that buffer's */
    uint64_t receiving_offset;  /* where in the input those bytes begin */
};

/* How far the whole input has got. */
struct input_state {
    uint64_t received_bytes;
    uint64_t framing_bytes; /* of those, the ones that only said whose trace came next */
    uint64_t skipped_bytes; /* that were shed, or belonged to no stream */
    uint64_t unsplit_bytes; /* that are not yet in a chunk */
    int64_t sideband_watermark;
    int64_t latest_horizon;
    uint64_t watermark_calls; /* how often the agent has given watermarks */
    bool has_watermarks;      /* some sideband watermark has been above 0 */
    bool by_timestamps;       /* every unit has timestamps; the first buffer settles this */
    bool has_own_times;       /* and those are on the sideband's clock */
    bool is_closed;
};

/* The earliest position that the stream's next buffer can hold trace from. */
static inline int64_t input_next_start(const struct input_state *input,
                                       const struct stream_input *stream)
{
    return input->has_own_times ? stream->watermark : stream->last_buffer;
}
