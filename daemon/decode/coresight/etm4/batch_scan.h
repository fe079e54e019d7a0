/*
 * The first half of reading a batch: finding its packets, and taking their atoms and timestamps.
 * There is one scanner for any processor, and two that are several times as fast for some. Only
 * batch_reader.c and tests use them.
 */
#pragma once

#include "daemon/decode/engine/batch.h"

enum {
    /* A scanner may read this far past the start of its last packet. */
    BATCH_SCAN_LOOKAHEAD = 16,
    BATCH_GROUP = 8, /* packets whose atoms are joined in one word */
    BATCH_GROUP_MAX_ATOMS = 56,
};

enum batch_packet {
    PACKET_OTHER, /* it ends a batch */
    PACKET_UNUSED,
    PACKET_ATOMS,
    PACKET_TIMESTAMP,
    PACKET_TARGET,
};

struct batch_header {
    enum batch_packet kind;
    /* The least. A timestamp or a short address has more if bit 7 of a byte says so. */
    unsigned size;
};

static inline struct batch_header batch_header_of(unsigned byte)
{
    switch (byte) {
    case 0xc0 ... 0xff:
        return (struct batch_header){PACKET_ATOMS, 1};
    case 0x02:
        return (struct batch_header){PACKET_TIMESTAMP, 2};
    case 0x90 ... 0x92: /* one of the last three addresses */
        return (struct batch_header){PACKET_TARGET, 1};
    case 0x95 ... 0x96:
        return (struct batch_header){PACKET_TARGET, 2};
    case 0x9a ... 0x9b:
        return (struct batch_header){PACKET_TARGET, 5};
    case 0x9d ... 0x9e:
        return (struct batch_header){PACKET_TARGET, 9};
    case 0x0c ... 0x0d: /* cycle counts */
        return (struct batch_header){PACKET_UNUSED, 2};
    case 0x10 ... 0x1f:
    case 0x70 ... 0x80: /* padding, events, and the same core state as before */
    case 0x88:          /* a timestamp marker */
        return (struct batch_header){PACKET_UNUSED, 1};
    default:
        return (struct batch_header){PACKET_OTHER, 0};
    }
}

static inline bool batch_is_short_address(unsigned header)
{
    return header == 0x95 || header == 0x96;
}

/* Applies a timestamp packet of any size to the counter before it. */
static inline uint64_t batch_read_timestamp(const uint8_t *header, uint64_t counter)
{
    uint64_t bits = 0;
    for (unsigned i = 0; i < 8; i++) {
        bits |= (uint64_t)(header[1 + i] & 0x7f) << 7 * i;
        if (header[1 + i] < 0x80)
            return (counter & UINT64_MAX << 7 * (i + 1)) | bits;
    }
    return bits | (uint64_t)header[9] << 56;
}

/* Sets the counters of these listed timestamps, one by one. Returns whether any goes back. */
bool batch_read_timestamps(struct batch *batch, size_t first, size_t end, uint64_t *counter);

/* Appends decisions to a batch. It starts zeroed. */
struct decision_writer {
    uint64_t pending; /* those from the start of the last byte */
    uint32_t count;
};

/* Adds up to BATCH_GROUP_MAX_ATOMS. */
static inline void decision_writer_add(struct decision_writer *writer, struct batch *batch,
                                       uint64_t bits, uint32_t count)
{
    writer->pending |= bits << writer->count % 8;
    uint64_t stored = GUINT64_TO_LE(writer->pending);
    __builtin_memcpy(batch->decisions + writer->count / 8, &stored, sizeof stored);
    writer->pending >>= (writer->count % 8 + count) & ~7U;
    writer->count += count;
}

/* The slow path of decision_writer_add_group(). */
struct decision_writer decision_writer_add_packets(struct decision_writer writer,
                                                   struct batch *batch, const uint8_t *headers);

/* Adds the `count` atoms of a group's packets. `bits` has them, unless they are too many. */
static inline void decision_writer_add_group(struct decision_writer *writer, struct batch *batch,
                                             const uint8_t *headers, uint64_t bits, uint64_t count)
{
    if (G_UNLIKELY(count > BATCH_GROUP_MAX_ATOMS))
        *writer = decision_writer_add_packets(*writer, batch, headers);
    else
        decision_writer_add(writer, batch, bits, (uint32_t)count);
}

/*
 * Sets the batch's decisions, its timestamps and the list of its targets, from the `available`
 * bytes at its `trace`. `counter` is the timestamp before them. Returns how many bytes it has
 * taken, which is 0 if too few are available.
 */
typedef size_t batch_scanner(struct batch *batch, size_t available, uint64_t counter);

size_t batch_scan_plain(struct batch *batch, size_t available, uint64_t counter);

/* Each is NULL if this processor cannot run it. */
batch_scanner *batch_scan_by_avx2(void);
batch_scanner *batch_scan_by_avx512(void);
