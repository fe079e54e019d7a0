/*
 * Undoes the CoreSight formatter, which packs the trace of several units into formatter frames of
 * 16 bytes. Any thread may call.
 */
#pragma once

#include "daemon/decode/coresight/simd/simd.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FORMATTER_ID_COUNT 128
#define FORMATTER_NO_ID 0xff /* until the trace names one */

/* Bytes of one ID that lie together in a formatter frame. */
struct formatter_piece {
    uint8_t id;
    uint8_t start; /* in `data` */
    uint8_t size;
};

struct formatter_frame {
    uint8_t data[2 * FORMATTER_FRAME_SIZE]; /* the second half is room for copies of 16 bytes */
    unsigned piece_count;
    struct formatter_piece pieces[FORMATTER_FRAME_SIZE / 2 + 1];
};

/* A driver writes a barrier over a formatter frame where trace was lost. */
bool formatter_is_barrier(const uint8_t *bytes);

/* `id` is the ID in force, before and after. Any 16 bytes at all are valid. */
void formatter_unpack(const uint8_t *bytes, uint8_t *id, struct formatter_frame *unpacked);

/*
 * The common case, which is quicker. It unpacks up to `count` formatter frames, for as long as they
 * change no ID, and returns how many. It may write one byte past their data. A barrier is never one
 * of them.
 */
size_t formatter_unpack_plain(const uint8_t *bytes, size_t count, uint8_t *data);
