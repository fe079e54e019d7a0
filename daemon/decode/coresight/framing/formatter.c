#include "daemon/decode/coresight/framing/formatter.h"

#include "daemon/decode/coresight/simd/simd.h"

#include <string.h>

/*
 * The last byte has a flag for each even byte. For a data byte, the flag is its bit 0. For an ID
 * byte, the flag says that the new ID applies only after the next byte.
 */
enum {
    FLAGS = FORMATTER_FRAME_SIZE - 1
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

/* The 16 bytes with their flags put back, and room to copy 16 from any of them. */
struct restored {
    uint8_t bytes[2 * FORMATTER_FRAME_SIZE];
};

static void add_bytes(struct formatter_frame *unpacked, unsigned *size, uint8_t id,
                      const uint8_t *bytes, unsigned count)
{
    if (count == 0)
        return;
    if (unpacked->piece_count == 0 || unpacked->pieces[unpacked->piece_count - 1].id != id)
        unpacked->pieces[unpacked->piece_count++] = (struct formatter_piece){id, (uint8_t)*size, 0};
    unpacked->pieces[unpacked->piece_count - 1].size += (uint8_t)count;
    memcpy(unpacked->data + *size, bytes, FORMATTER_FRAME_SIZE);
    *size += count;
}

void formatter_unpack(const uint8_t *bytes, uint8_t *id, struct formatter_frame *unpacked)
{
    struct restored restored = {0};
    unsigned changes = 0;
    memcpy(restored.bytes, bytes, FORMATTER_FRAME_SIZE);
    for (unsigned at = 0; at < FLAGS; at += 2) {
        changes |= (bytes[at] & 1U) << at;
        restored.bytes[at] |= (uint8_t)(bytes[FLAGS] >> at / 2 & 1);
    }
    unpacked->piece_count = 0;
    unsigned size = 0;
    unsigned next = 0;
    for (; changes; changes &= changes - 1) {
        unsigned at = (unsigned)__builtin_ctz(changes);
        unsigned is_late = at + 1 < FLAGS && bytes[FLAGS] >> at / 2 & 1;
        add_bytes(unpacked, &size, *id, restored.bytes + next, at - next);
        add_bytes(unpacked, &size, *id, restored.bytes + at + 1, is_late);
        *id = bytes[at] >> 1;
        next = at + 1 + is_late;
    }
    add_bytes(unpacked, &size, *id, restored.bytes + next, FLAGS - next);
}

size_t formatter_unpack_plain(const uint8_t *bytes, size_t count, uint8_t *data)
{
    return simd_choices()[0]->unpack_plain(bytes, count, data);
}
