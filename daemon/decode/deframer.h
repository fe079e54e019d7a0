/*
 * Some hardware packs the trace of several units into one buffer, and marks whose each byte is with
 * a trace ID. A deframer undoes that, before the trace of each unit is cut into chunks.
 *
 * One serves one buffer, which may come in parts. Its output does not depend on where those end,
 * except that pieces may be split. One worker at a time may use it.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    PIECE_OF_NOBODY = -1, /* the buffer has not said whose the bytes are */
    PIECE_OF_LOSS = -2,   /* it has no bytes: here trace of any unit was lost */
};

struct deframed_piece {
    int32_t trace_id; /* or one of the above */
    uint32_t size;
    uint64_t offset; /* in the buffer, of about where it began */
};

/* The caller owns the arrays. A deframer adds to them and to the counts, and sets the rest. */
struct deframed {
    GArray *pieces;
    GByteArray *bytes;      /* of those pieces, one after the other */
    uint64_t framing_bytes; /* that were the framing itself */
    uint64_t dropped_bytes; /* that could not be unpacked */

    uint64_t offset;   /* in the buffer: how far it has got */
    bool is_undecided; /* it has unpacked nothing yet, and holds bytes that may be any unit's */
    bool is_cut_short; /* the buffer has ended in a way that shows a loss */
};

struct deframer;

struct deframer_type {
    int32_t max_trace_id;
    struct deframer *(*create)(void);
    void (*destroy)(struct deframer *deframer);
    void (*add)(struct deframer *deframer, const uint8_t *bytes, size_t size, struct deframed *out);
    /* The buffer has ended, so it gives up all that it holds. */
    void (*finish)(struct deframer *deframer, struct deframed *out);
};
