#include "daemon/decode/coresight/framing/port.h"

#include "daemon/decode/coresight/framing/formatter.h"

#include <string.h>

/* No formatter frame has 0xff in an even place, as that would be the reserved ID 0x7f. */
enum {
    SYNC_WORD = 0x7fffffff,
    SYNC_WORD_SIZE = 4,
    SYNC_HALFWORD = 0x7fff,
    SYNC_HALFWORD_SIZE = 2,
};

struct syncs {
    bool has_unaligned_word; /* some sync words start where a sink's barrier cannot */
    size_t short_series_at;  /* the first series of them that is no whole barrier; or SIZE_MAX */
    size_t halfwords;
};

static bool is_sync_word(const uint8_t *bytes, size_t at, size_t size)
{
    return size - at >= SYNC_WORD_SIZE && memcmp(bytes + at, "\xff\xff\xff\x7f", 4) == 0;
}

static struct syncs find_syncs(const uint8_t *bytes, size_t size)
{
    struct syncs syncs = {.short_series_at = SIZE_MAX};
    for (const uint8_t *last = bytes; (last = memchr(last, 0x7f, size - (size_t)(last - bytes)));) {
        size_t end = (size_t)(++last - bytes);
        if (end < SYNC_WORD_SIZE || !is_sync_word(bytes, end - SYNC_WORD_SIZE, size)) {
            syncs.halfwords += end % 2 == 0 && bytes[end - 2] == 0xff;
            continue;
        }
        size_t start = end - SYNC_WORD_SIZE;
        while (is_sync_word(bytes, end, size))
            end += SYNC_WORD_SIZE;
        syncs.has_unaligned_word |= start % FORMATTER_FRAME_SIZE != 0;
        if ((end - start) % FORMATTER_FRAME_SIZE != 0)
            syncs.short_series_at = MIN(syncs.short_series_at, start);
        last = bytes + end;
    }
    return syncs;
}

/* Random bytes have sync halfwords too, but far more pairs that no port would send. */
static bool is_junk(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at + 1 < size; at += 2) {
        if (bytes[at] == 0xff && bytes[at + 1] != 0xff && bytes[at + 1] != 0x7f)
            return true;
    }
    return false;
}

bool port_recognise(const uint8_t *bytes, size_t size)
{
    if (size == 0)
        return false;
    struct syncs syncs = find_syncs(bytes, size);
    if (syncs.halfwords > 0 && is_junk(bytes, size))
        syncs.halfwords = 0;
    if (syncs.has_unaligned_word || syncs.halfwords > 1)
        return true;
    /* A lone sync may only be damage. A real one also leaves a size that is no multiple of 16. */
    if (size < PORT_SYNC_PERIOD)
        return (syncs.short_series_at != SIZE_MAX || syncs.halfwords > 0) &&
               size % FORMATTER_FRAME_SIZE != 0;
    return syncs.short_series_at == 0;
}

/*
 * If the formatter frames since the last sync word are not whole, all of them are dropped, as
 * nothing says where bytes were lost. Returns whether that is a loss.
 */
static bool take_sync_word(struct port *port)
{
    GByteArray *held = port->bytes;
    g_byte_array_set_size(held, held->len - SYNC_WORD_SIZE);
    port->sync_bytes += SYNC_WORD_SIZE;
    bool is_whole = held->len % FORMATTER_FRAME_SIZE == 0;
    bool is_broken = !is_whole && port->is_synced;
    if (!is_whole) {
        port->dropped_bytes += held->len;
        g_byte_array_set_size(held, 0);
    }
    port->certain = held->len;
    port->is_synced = true;
    port->recent = 0;
    return is_broken;
}

size_t port_take(struct port *port, const uint8_t *bytes, size_t size, bool *is_broken)
{
    GByteArray *held = port->bytes;
    size_t taken = 0;
    *is_broken = false;
    while (taken < size && port->certain == 0 && !*is_broken) {
        g_byte_array_append(held, bytes + taken, 1);
        port->recent = port->recent >> 8 | (uint32_t)bytes[taken++] << 24;
        if (port->recent == SYNC_WORD) {
            *is_broken = take_sync_word(port);
        } else if (port->recent >> 16 == SYNC_HALFWORD && held->len % 2 == 0) {
            g_byte_array_set_size(held, held->len - SYNC_HALFWORD_SIZE);
            port->sync_bytes += SYNC_HALFWORD_SIZE;
            port->recent = 0;
        } else if (held->len == PORT_SYNC_PERIOD + FORMATTER_FRAME_SIZE) {
            port->certain = PORT_SYNC_PERIOD;
            port->is_synced = true;
        }
    }
    return taken;
}

void port_forget_certain(struct port *port)
{
    g_byte_array_remove_range(port->bytes, 0, (guint)port->certain);
    port->certain = 0;
}
