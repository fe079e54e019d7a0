#include "daemon/decode/coresight/framing/deframer.h"

#include "daemon/base/grow.h"
#include "daemon/decode/coresight/framing/formatter.h"
#include "daemon/decode/coresight/framing/port.h"

#include <string.h>

enum {
    PADDING_ID = 0
};

struct formatter_deframer {
    uint8_t id;                            /* the trace ID in force */
    uint64_t offset;                       /* in the buffer, of the next formatter frame */
    uint8_t partial[FORMATTER_FRAME_SIZE]; /* a formatter frame whose end has yet to come */
    size_t partial_size;
    GByteArray *start; /* the buffer's first bytes, until they show if it came from a port */
    struct port port;  /* its `bytes` are NULL unless the buffer came from a port */
};

static struct deframer *create(void)
{
    struct formatter_deframer *deframer = g_new0(struct formatter_deframer, 1);
    deframer->id = FORMATTER_NO_ID;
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

static inline void add_piece(const struct formatter_deframer *deframer, int32_t trace_id,
                             size_t size, struct deframed *out)
{
    if (out->piece_count > 0 && out->pieces[out->piece_count - 1].trace_id == trace_id) {
        out->pieces[out->piece_count - 1].size += (uint32_t)size;
        return;
    }
    GROW_FOR_ONE(out->pieces, out->piece_count, out->piece_capacity);
    out->pieces[out->piece_count++] =
        (struct deframed_piece){trace_id, (uint32_t)size, deframer->offset};
}

static void take_loss(struct formatter_deframer *deframer, struct deframed *out)
{
    add_piece(deframer, PIECE_OF_LOSS, 0, out);
    deframer->id = FORMATTER_NO_ID;
}

/* Takes any formatter frame. Returns how many bytes of trace it has put at `data`. */
static size_t unpack_one(struct formatter_deframer *deframer, const uint8_t *bytes, uint8_t *data,
                         struct deframed *out)
{
    if (formatter_is_barrier(bytes)) {
        take_loss(deframer, out);
        return 0;
    }
    struct formatter_frame unpacked;
    formatter_unpack(bytes, &deframer->id, &unpacked);
    size_t size = 0;
    for (unsigned i = 0; i < unpacked.piece_count; i++) {
        const struct formatter_piece *piece = &unpacked.pieces[i];
        if (piece->id == PADDING_ID)
            continue;
        add_piece(deframer, piece->id == FORMATTER_NO_ID ? PIECE_OF_NOBODY : piece->id, piece->size,
                  out);
        memcpy(data + size, unpacked.data + piece->start, FORMATTER_FRAME_SIZE);
        size += piece->size;
    }
    return size;
}

static void unpack(struct formatter_deframer *deframer, const uint8_t *bytes, size_t count,
                   struct deframed *out)
{
    size_t size = count * FORMATTER_FRAME_SIZE;
    size_t before = out->bytes->len;
    /* Both ways of unpacking write a little past their data. */
    uint8_t *data =
        g_byte_array_set_size(out->bytes, (guint)(before + size + FORMATTER_FRAME_SIZE))->data +
        before;
    size_t written = 0;
    for (size_t done = 0; done < count;) {
        const uint8_t *next = bytes + done * FORMATTER_FRAME_SIZE;
        bool has_owner = deframer->id != FORMATTER_NO_ID && deframer->id != PADDING_ID;
        size_t taken = has_owner ? formatter_unpack_plain(next, count - done, data + written) : 0;
        if (taken > 0) {
            add_piece(deframer, deframer->id, taken * FORMATTER_FRAME_DATA_SIZE, out);
            written += taken * FORMATTER_FRAME_DATA_SIZE;
            deframer->offset += taken * FORMATTER_FRAME_SIZE;
            done += taken;
        }
        if (done < count) {
            written +=
                unpack_one(deframer, bytes + done++ * FORMATTER_FRAME_SIZE, data + written, out);
            deframer->offset += FORMATTER_FRAME_SIZE;
        }
    }
    g_byte_array_set_size(out->bytes, (guint)(before + written));
    out->framing_bytes += size - written;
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
        unpack(deframer, deframer->partial, 1, out);
        bytes += part;
        size -= part;
    }
    unpack(deframer, bytes, size / FORMATTER_FRAME_SIZE, out);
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
        unpack(deframer, port->bytes->data, port->certain / FORMATTER_FRAME_SIZE, out);
        port_forget_certain(port);
        if (is_broken)
            take_loss(deframer, out);
        out->framing_bytes += port->sync_bytes;
        out->dropped_bytes += port->dropped_bytes;
        deframer->offset += port->sync_bytes + port->dropped_bytes;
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
    out->offset = deframer->offset;
    out->is_undecided = deframer->start && deframer->start->len > 0;
}

static void finish(struct deframer *base, struct deframed *out)
{
    struct formatter_deframer *deframer = (struct formatter_deframer *)base;
    if (deframer->start)
        decide(deframer, out);
    const GByteArray *last = deframer->port.bytes;
    if (last) { /* a debug probe may stop within a formatter frame, which is no loss */
        unpack(deframer, last->data, last->len / FORMATTER_FRAME_SIZE, out);
        out->dropped_bytes += last->len % FORMATTER_FRAME_SIZE;
    }
    out->dropped_bytes += deframer->partial_size;
    out->offset = deframer->offset;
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
