/*
 * Reads atoms, addresses and timestamps into a batch. It gives the same results as etm4_parse(),
 * against which it is tested. The input is untrusted. Any thread may call.
 */
#pragma once

#include "daemon/decode/coresight/etm4/batch_scan.h"
#include "daemon/decode/coresight/etm4/packet.h"

/*
 * Reads whole packets, and returns how many bytes they took. It stops at any packet that needs the
 * interpreter, when the batch is full, and a few bytes before `end`. It sets all of the batch but
 * `first_byte`, unless it returns 0. The unit must not trace speculatively.
 */
size_t etm4_batch_read(struct batch *batch, struct etm4_packet_state *packet_state,
                       const uint8_t *at, const uint8_t *end);

/* The same, with a given scanner. */
size_t etm4_batch_read_with(batch_scanner *scan, struct batch *batch,
                            struct etm4_packet_state *packet_state, const uint8_t *at,
                            const uint8_t *end);

/* The size of a packet that a batch has taken. */
size_t etm4_batch_packet_size(const uint8_t *packet);

/* Sets the batch's `modes`. */
void etm4_batch_set_modes(struct batch *batch, bool aarch64);
