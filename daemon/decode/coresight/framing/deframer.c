#include "daemon/decode/coresight/framing/deframer.h"

#include "daemon/decode/coresight/framing/formatter.h"
#include "daemon/decode/coresight/framing/port.h"

#include <string.h>

struct formatter_deframer {
    struct formatter formatter;
    uint8_t partial[FORMATTER_FRAME_SIZE]; /* a formatter frame whose end has yet to come */
    size_t partial_size;
    GByteArray *start; /* the buffer's first bytes, until they show if it came from a port */
    struct port port;  /* its `bytes` are NULL unless the buffer came from a port */
};

static struct deframer *create(void)
{
    struct formatter_deframer *deframer = g_new0(struct formatter_deframer, 1);
    deframer->formatter.id = PIECE_OF_NOBODY;
    deframer->start = g_byte_array_new();
    return (struct deframer *)deframer;
}

static void destroy(struct deframer *base)
{
    struct formatter_deframer *deframer = (struct formatter_deframer *)base;
    g_clear_pointer(&deframer->start, g_byte_array_unref);
    g_clear_pointer(&deframer->port.bytes, g_byte_array_unref);
    g_free(deframer);
}

static void add_from_memory(struct formatter_deframer *deframer, const uint8_t *bytes, size_t size,
                            struct deframed *out)
{
    if (deframer->partial_size > 0) {
        size_t part = MIN(size, FORMATTER_FRAME_SIZE - deframer->partial_size);
        memcpy(deframer->partial + deframer->partial_size, bytes, part);
        deframer->partial_size += part;
        if (deframer->partial_size < FORMATTER_FRAME_SIZE)
            return;
        formatter_unpack(&deframer->formatter, deframer->partial, 1, out);
        bytes += part;
        size -= part;
    }
    formatter_unpack(&deframer->formatter, bytes, size / FORMATTER_FRAME_SIZE, out);
    deframer->partial_size = size % FORMATTER_FRAME_SIZE;
    memcpy(deframer->partial, bytes + size - deframer->partial_size, deframer->partial_size);
}

static void add_from_port(struct formatter_deframer *deframer, const uint8_t *bytes, size_t size,
                          struct deframed *out)
{
    struct port *port = &deframer->port;
    while (size > 0) {
        bool is_broken = false;
        size_t taken = port_take(port, bytes, size, &is_broken);
        formatter_unpack(&deframer->formatter, port->bytes->data,
                         port->certain / FORMATTER_FRAME_SIZE, out);
        port_forget_certain(port);
        if (is_broken)
            formatter_take_loss(&deframer->formatter, out);
        out->framing_bytes += port->sync_bytes;
        out->dropped_bytes += port->dropped_bytes;
        deframer->formatter.offset += port->sync_bytes + port->dropped_bytes;
        port->sync_bytes = port->dropped_bytes = 0;
        bytes += taken;
        size -= taken;
    }
}

static void add_decided(struct formatter_deframer *deframer, const uint8_t *bytes, size_t size,
                        struct deframed *out)
{
    if (deframer->port.bytes)
        add_from_port(deframer, bytes, size, out);
    else if (size > 0)
        add_from_memory(deframer, bytes, size, out);
}

static void decide(struct formatter_deframer *deframer, struct deframed *out)
{
    g_autoptr(GByteArray) start = g_steal_pointer(&deframer->start);
    if (port_recognise(start->data, start->len))
        deframer->port.bytes = g_byte_array_new();
    add_decided(deframer, start->data, start->len, out);
}

static void add(struct deframer *base, const uint8_t *bytes, size_t size, struct deframed *out)
{
    struct formatter_deframer *deframer = (struct formatter_deframer *)base;
    size_t kept = deframer->start ? MIN(size, PORT_SYNC_PERIOD - deframer->start->len) : 0;
    if (kept > 0 &&
        g_byte_array_append(deframer->start, bytes, (guint)kept)->len == PORT_SYNC_PERIOD)
        decide(deframer, out);
    if (kept < size)
        add_decided(deframer, bytes + kept, size - kept, out);
    out->offset = deframer->formatter.offset;
    out->is_undecided = deframer->start && deframer->start->len > 0;
}

static void finish(struct deframer *base, struct deframed *out)
{
    struct formatter_deframer *deframer = (struct formatter_deframer *)base;
    if (deframer->start)
        decide(deframer, out);
    const GByteArray *last = deframer->port.bytes;
    if (last) { /* a debug probe may stop within a formatter frame, which is no loss */
        formatter_unpack(&deframer->formatter, last->data, last->len / FORMATTER_FRAME_SIZE, out);
        out->dropped_bytes += last->len % FORMATTER_FRAME_SIZE;
    }
    out->dropped_bytes += deframer->partial_size;
    out->offset = deframer->formatter.offset;
    out->is_undecided = false;
    out->is_cut_short = deframer->partial_size > 0;
}

const struct deframer_type formatter_deframer_type = {
    .max_trace_id = FORMATTER_ID_COUNT - 1,
    .create = create,
    .destroy = destroy,
    .add = add,
    .finish = finish,
};
