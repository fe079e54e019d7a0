/*
 * Names a slice of a stream, so that it can be found when its chunk is decoded again. That may be
 * by a later version of the decoder, so a mark goes by instructions and not by the slice's index.
 */
#pragma once

#include "daemon/pass/queues/stream_queues.h"

struct slice_mark {
    uint64_t chunk;        /* its number */
    uint64_t instructions; /* in the chunk, before the slice */
    uint32_t rank;         /* how many slices before it come after those same instructions */
    /* These tell whether the chunk has been decoded alike, and where to go on if it has not. */
    uint64_t chunk_instructions;
    uint32_t byte;
};

/* The chunk must be decoded, unless the index is 0. That may be one past the last slice. */
struct slice_mark slice_mark_of(const struct queued_chunk *source, guint index);

/*
 * Finds the slice in its decoded chunk. If the chunk is not as it was, which an image that came
 * late can cause, it returns false and gives the first slice that is no earlier in the trace.
 */
bool slice_mark_find(const struct slice_mark *mark, const struct flow *flow, guint *index);
