/* Undoes the CoreSight formatter, which packs several trace IDs into 16-byte frames. */
#pragma once

#include "daemon/decode/coresight/simd/simd.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FORMATTER_ID_COUNT 128
#define FORMATTER_NO_ID 0xff /* until a frame names one */

/* Bytes of one ID that lie together in a frame. */
struct formatter_piece {
    uint8_t id;
    uint8_t start; /* in `data` */
    uint8_t size;
};

struct formatter_frame {
    uint8_t data[2 * FORMATTER_FRAME_SIZE]; /* the second half is room for whole-frame copies */
    unsigned piece_count;
    struct formatter_piece pieces[FORMATTER_FRAME_SIZE / 2 + 1];
};

/* A driver writes this over a frame where trace was lost. */
bool formatter_is_barrier(const uint8_t *bytes);

/* `id` is the ID in force, before and after. Any bytes at all make a valid frame. */
void formatter_unpack(const uint8_t *bytes, uint8_t *id, struct formatter_frame *frame);

/*
 * The common case, which is quicker: unpacks up to `count` frames, for as long as they change no
 * ID, and returns how many. It may write one byte past their data. A barrier is never one of them.
 */
size_t formatter_unpack_plain(const uint8_t *bytes, size_t count, uint8_t *data);
