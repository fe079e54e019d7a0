/*
 * Undoes the CoreSight formatter, which packs the trace of several units into formatter frames of
 * 16 bytes. One worker at a time may use a struct formatter.
 */
#pragma once

#include "daemon/decode/coresight/simd/simd.h"
#include "daemon/decode/deframer.h"

#define FORMATTER_ID_COUNT 128

struct formatter {
    int32_t id;      /* the trace ID in force; PIECE_OF_NOBODY until the trace names one */
    uint64_t offset; /* in the buffer, of the next formatter frame */
};

/* A driver writes a barrier over a formatter frame where trace was lost. */
bool formatter_is_barrier(const uint8_t *bytes);

/* Appends the pieces of `count` formatter frames. Any bytes at all are valid. */
void formatter_unpack(struct formatter *formatter, const uint8_t *bytes, size_t count,
                      struct deframed *out);

void formatter_take_loss(struct formatter *formatter, struct deframed *out);
