/*
 * Hands a decoder the whole, valid packets of a stream. It finds sync points, joins a packet that
 * spans two chunks, reports damage as gaps, and announces timestamps to the flow writer. Both
 * decoders read through it. One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/coresight/etm4/packet.h"
#include "daemon/decode/engine/flow_writer.h"

struct etm4_reader {
    /*
     * While in sync, a decoder may take atoms, addresses and timestamps itself, by moving `at` and
     * updating `packet_state`.
     */
    const uint8_t *start;
    const uint8_t *at;
    const uint8_t *end;
    struct etm4_packet_state packet_state;
    enum {
        ETM4_SEEKING,
        ETM4_AWAITING_INFO,
        ETM4_IN_SYNC
    } state;

    struct etm4_config config;
    struct flow_writer *writer;
    const uint8_t *packet_start; /* of the packet last returned */
    uint32_t sync_losses;        /* when this grows, the decoder must forget its state */

    /* The rest is private. */
    struct flow_cursor *cursor;
    bool timestamps;
    const uint8_t *no_timestamp_until; /* already searched up to here, in vain */
    bool explained;                    /* a gap already says why bytes are being skipped */
    uint8_t *joined;
    size_t carried;
    uint8_t carry[ETM4_MAX_PACKET_SIZE];
};

void etm4_reader_init(struct etm4_reader *reader, const struct etm_unit *unit,
                      struct flow_writer *writer);

/* The bytes must stay until etm4_reader_finish(). */
void etm4_reader_start(struct etm4_reader *reader, const uint8_t *bytes, size_t size);

/* Returns false at the end of the chunk. */
bool etm4_reader_next(struct etm4_reader *reader, struct etm4_packet *packet);

/* Adds a gap, and passes over everything up to the next sync point. */
void etm4_reader_lose_sync(struct etm4_reader *reader, enum gap_reason reason);

/* The same, when a gap has already been added. */
void etm4_reader_drop_sync(struct etm4_reader *reader);

/* If the stream `goes_on` in another chunk, a packet that was cut is kept for it. */
void etm4_reader_finish(struct etm4_reader *reader, bool goes_on);
