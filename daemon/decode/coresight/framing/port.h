/*
 * Takes the syncs out of what a trace port sends. It puts a sync word between some formatter
 * frames, and a sync halfword between any two halfwords while it is idle. One worker at a time may
 * use a port.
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

/* It starts with an empty array, and otherwise zeroed. */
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
 * Takes bytes until some formatter frames are certain, and returns how many it took. The caller
 * must then use those, and call port_forget_certain(). Sets *is_broken if trace was lost instead.
 */
size_t port_take(struct port *port, const uint8_t *bytes, size_t size, bool *is_broken);
void port_forget_certain(struct port *port);
