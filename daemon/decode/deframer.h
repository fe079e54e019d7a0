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
    PIECE_OF_LOSS = -2,   /* an empty piece: here any unit may have lost trace */
};

enum {
    /* This many bytes may be read from the start of any piece, so that copying one is simple. */
    DEFRAMED_SLACK = 64
};

struct deframed_piece {
    int32_t trace_id; /* or one of the above */
    uint32_t start;   /* in the output's `bytes` */
    uint32_t size;
    uint64_t offset; /* roughly where it began in the buffer */
};

/*
 * A deframer's output. The caller owns the arrays. A deframer appends to them, adds to the two
 * counts of bytes, and sets the other fields.
 */
struct deframed {
    struct deframed_piece *pieces;
    size_t piece_count;
    size_t piece_capacity;
    GByteArray *bytes;      /* of those pieces, and others between them */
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
    /* Call at the end of the buffer, to get whatever the deframer still holds. */
    void (*finish)(struct deframer *deframer, struct deframed *out);
};
