#include "client/input/snapshot/dstream.h"

enum {
    BLOCK_BYTES = 512,
    FOOTER_BYTES = 8, /* the probe's own, at the end of each block */
    FRAME_BYTES = 16,
    /* The port sends the first between frames, and the second between any two halfwords. */
    FRAME_SYNC = 0x7fffffff,
    HALFWORD_SYNC = 0x7fff,
    WRITE_BYTES = 64 << 10,
};

struct port {
    uint32_t recent; /* the last four bytes, newest highest */
    bool is_synced;
    uint8_t frame[FRAME_BYTES];
    size_t filled;
    GByteArray *frames;
};

/* Four of them in a row are how a sink marks lost trace. */
static void add_barrier(struct port *port)
{
    const uint32_t barrier[] = {FRAME_SYNC, FRAME_SYNC, FRAME_SYNC, FRAME_SYNC};
    g_byte_array_append(port->frames, (const uint8_t *)barrier, sizeof barrier);
}

static void take_byte(struct port *port, uint8_t byte)
{
    port->recent = port->recent >> 8 | (uint32_t)byte << 24;
    port->frame[port->filled++] = byte;
    if (port->recent == FRAME_SYNC) {
        if (port->is_synced && port->filled != sizeof port->recent)
            add_barrier(port);
        port->is_synced = true;
        port->filled = 0;
    } else if (port->filled % 2 == 0 && port->recent >> 16 == HALFWORD_SYNC) {
        port->filled -= 2;
    } else if (port->filled == FRAME_BYTES) {
        if (port->is_synced)
            g_byte_array_append(port->frames, port->frame, FRAME_BYTES);
        port->filled = 0;
    }
}

File *dstream_extract_frames(File *capture, GError **error)
{
    g_autoptr(File) scratch = file_new_scratch(capture->path, false, error);
    g_autoptr(GByteArray) frames = g_byte_array_new();
    struct port port = {.frames = frames};
    for (uint64_t offset = 0; scratch && offset < capture->size; offset += BLOCK_BYTES) {
        struct cursor block = file_read(capture, offset, BLOCK_BYTES);
        for (size_t i = 0; i < MIN(block.left, BLOCK_BYTES - FOOTER_BYTES); i++)
            take_byte(&port, block.at[i]);
        if (frames->len < WRITE_BYTES && offset + BLOCK_BYTES < capture->size)
            continue;
        if (!file_append(scratch, cursor_over(frames->data, frames->len), error))
            return NULL;
        g_byte_array_set_size(frames, 0);
    }
    return g_steal_pointer(&scratch);
}
