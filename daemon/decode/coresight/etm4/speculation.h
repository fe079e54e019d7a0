/*
 * Holds back what a speculating trace unit reports until it is known to have happened. Later
 * packets commit or cancel it, and count in P0 elements, which are atoms, exceptions and the like.
 * One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/coresight/etm4/packet.h"

#include <glib.h>

struct speculation {
    struct etm4_packet *ring; /* those that are held, oldest first */
    uint32_t capacity;        /* a power of two */
    uint32_t first;
    uint32_t count;
    uint64_t depth;   /* how many P0 elements are speculative, the unseen included */
    uint64_t unseen;  /* P0 elements from before the trace began */
    uint64_t allowed; /* P0 elements that are committed, and not yet released */
    bool started;
};

/* Leaves it empty. One that is all zeros is empty too. */
void speculation_clear(struct speculation *speculation);

/* Overwrites `to`, which must hold nothing. */
void speculation_copy(struct speculation *to, const struct speculation *from);

/* Returns false if the packet resolves more than is speculative: the trace is damaged. */
bool speculation_add(struct speculation *speculation, const struct etm4_config *config,
                     const struct etm4_packet *packet);

/* Takes the oldest packet that is now certain. Call it until false after each addition. */
bool speculation_release(struct speculation *speculation, const struct etm4_config *config,
                         struct etm4_packet *packet);
