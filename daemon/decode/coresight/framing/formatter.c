/*
 * A vector routine copies all bytes but the flags, and lists the formatter frames that have ID
 * bytes. The pieces are then what lies between those, so the work here is for each change of ID.
 */
#include "daemon/decode/coresight/framing/formatter.h"

#include <string.h>

enum {
    PADDING_ID = 0,
    /*
     * The last byte has a flag for each even byte. For a data byte, the flag is its bit 0. For an
     * ID byte, the flag says that the new ID applies only after the next byte, if there is one.
     */
    FLAGS = FORMATTER_FRAME_SIZE - 1,
    FLAGS_WITH_NEXT_BYTE = 0x7f,
    MAX_IDS_PER_FRAME = FORMATTER_FRAME_SIZE / 2,
    BATCH_FRAMES = 512,
};

/* The pieces of one batch of formatter frames, as they are found. */
struct batch {
    struct deframed_piece *next_piece;
    uint64_t offset;     /* in the buffer */
    uint32_t data_start; /* in the output's bytes */
    uint32_t from;       /* in the batch's data: where the piece in hand begins */
    uint32_t trace_bytes;
    int32_t id;
};

bool formatter_is_barrier(const uint8_t *bytes)
{
    static const uint8_t word[] = {0xff, 0xff, 0xff, 0x7f};
    for (size_t at = 0; at < FORMATTER_FRAME_SIZE; at += sizeof word) {
        if (memcmp(bytes + at, word, sizeof word) != 0)
            return false;
    }
    return true;
}

static struct deframed_piece *make_room(struct deframed *out, size_t pieces)
{
    if (out->piece_capacity - out->piece_count < pieces) {
        out->piece_capacity = 2 * out->piece_count + pieces;
        out->pieces = g_renew(struct deframed_piece, out->pieces, out->piece_capacity);
    }
    return out->pieces + out->piece_count;
}

/* It has no branch, since nothing predicts which pieces are empty or padding. */
static inline void end_piece(struct batch *batch, uint32_t until)
{
    uint32_t size = (until - batch->from) * (batch->id != PADDING_ID);
    uint64_t frame = batch->from / FORMATTER_FRAME_DATA_SIZE;
    *batch->next_piece = (struct deframed_piece){
        .trace_id = batch->id,
        .start = batch->data_start + batch->from,
        .size = size,
        .offset = batch->offset + frame * FORMATTER_FRAME_SIZE,
    };
    batch->next_piece += size > 0;
    batch->trace_bytes += size;
}

static inline void take_ids(struct batch *batch, struct frame_with_ids frame, const uint8_t *bytes,
                            uint8_t *data)
{
    const uint8_t *packed = bytes + (size_t)frame.index * FORMATTER_FRAME_SIZE;
    uint32_t start = frame.index * FORMATTER_FRAME_DATA_SIZE;
    if (frame.id_bytes == FORMATTER_EVEN_BYTES && formatter_is_barrier(packed)) {
        end_piece(batch, start);
        *batch->next_piece++ = (struct deframed_piece){.trace_id = PIECE_OF_LOSS};
        batch->id = PIECE_OF_NOBODY;
        batch->from = start + FORMATTER_FRAME_DATA_SIZE;
        return;
    }
    unsigned late_ids = packed[FLAGS] & FLAGS_WITH_NEXT_BYTE;
    for (unsigned left = frame.id_bytes; left; left &= left - 1) {
        unsigned at = (unsigned)__builtin_ctz(left);
        unsigned is_late = late_ids >> at / 2 & 1;
        /* If the next byte is still the old ID's, this joins it to the others. */
        data[start + at] = packed[at + 1];
        end_piece(batch, start + at + is_late);
        batch->id = packed[at] >> 1;
        batch->from = start + at + 1 + is_late;
    }
}

static void unpack_batch(struct formatter *formatter, const uint8_t *bytes, uint32_t count,
                         struct deframed *out)
{
    uint32_t data_start = out->bytes->len;
    uint32_t data_size = count * FORMATTER_FRAME_DATA_SIZE;
    g_byte_array_set_size(out->bytes, data_start + data_size + DEFRAMED_SLACK);
    uint8_t *data = out->bytes->data + data_start;
    struct frame_with_ids found[BATCH_FRAMES];
    size_t found_count = simd_choices()[0]->restore_frames(bytes, count, data, found);

    struct batch batch = {
        .next_piece = make_room(out, found_count * MAX_IDS_PER_FRAME + 1),
        .offset = formatter->offset,
        .data_start = data_start,
        .id = formatter->id,
    };
    for (size_t i = 0; i < found_count; i++)
        take_ids(&batch, found[i], bytes, data);
    end_piece(&batch, data_size);

    uint32_t size = count * FORMATTER_FRAME_SIZE;
    out->piece_count = (size_t)(batch.next_piece - out->pieces);
    out->framing_bytes += size - batch.trace_bytes;
    formatter->id = batch.id;
    formatter->offset += size;
}

void formatter_unpack(struct formatter *formatter, const uint8_t *bytes, size_t count,
                      struct deframed *out)
{
    for (size_t done = 0; done < count; done += BATCH_FRAMES)
        unpack_batch(formatter, bytes + done * FORMATTER_FRAME_SIZE,
                     (uint32_t)MIN(count - done, BATCH_FRAMES), out);
}

void formatter_take_loss(struct formatter *formatter, struct deframed *out)
{
    *make_room(out, 1) = (struct deframed_piece){.trace_id = PIECE_OF_LOSS};
    out->piece_count++;
    formatter->id = PIECE_OF_NOBODY;
}
