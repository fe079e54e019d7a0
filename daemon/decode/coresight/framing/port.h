/*
 * Removes the syncs from what a trace port sends. A port puts a sync word between some formatter
 * frames, and sync halfwords between any two halfwords while it is idle. One worker at a time may
 * use a struct port.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A port sends a sync word at least once in 4,096 formatter frames. */
#define PORT_SYNC_PERIOD ((64 << 10) + 64)

/*
 * Whether a buffer that starts with these bytes came through a port, and not from a sink's memory.
 * They must be its first PORT_SYNC_PERIOD, or all that it has.
 */
bool port_recognise(const uint8_t *bytes, size_t size);

/* Start with `bytes` as an empty array, and the rest zeroed. */
struct port {
    GByteArray *bytes; /* of formatter frames, without the syncs */
    size_t certain;    /* how many of them are known to be whole formatter frames */
    bool is_synced;
    uint32_t recent; /* the last four bytes, newest highest */

    /* The caller may reset these. */
    uint64_t sync_bytes;
    uint64_t dropped_bytes;
};

/*
 * Takes bytes until some formatter frames are certain, and returns how many bytes it took. The
 * caller must then use those formatter frames, and call port_forget_certain(). It also stops, and
 * sets *is_broken, where trace was lost.
 */
size_t port_take(struct port *port, const uint8_t *bytes, size_t size, bool *is_broken);
void port_forget_certain(struct port *port);
