#include "daemon/decode/coresight/etm4/reader.h"

#include <string.h>

void etm4_reader_init(struct etm4_reader *reader, const struct etm_unit *unit,
                      struct flow_writer *writer)
{
    *reader = (struct etm4_reader){
        .config = etm4_config_of(unit),
        .writer = writer,
        .cursor = flow_writer_cursor(writer),
        .timestamps = etm_unit_has_timestamps(unit),
    };
}

void etm4_reader_start(struct etm4_reader *reader, const uint8_t *bytes, size_t size)
{
    if (reader->carried > 0) {
        reader->joined = g_malloc(reader->carried + size);
        memcpy(reader->joined, reader->carry, reader->carried);
        if (size > 0)
            memcpy(reader->joined + reader->carried, bytes, size);
        bytes = reader->joined;
        size += reader->carried;
        reader->carried = 0;
    }
    reader->start = reader->at = bytes;
    reader->end = bytes + size;
    reader->no_timestamp_until = reader->timestamps ? reader->start : reader->end;
}

static bool is_padding(const uint8_t *at, const uint8_t *end)
{
    while (at < end && (*at == 0 || *at == ETM4_HEADER_IGNORE))
        at++;
    return at == end;
}

static void skip_to(struct etm4_reader *reader, const uint8_t *to)
{
    if (!is_padding(reader->at, to)) {
        if (!reader->explained)
            flow_writer_add_gap(reader->writer, GAP_TRUNCATED, 0);
        reader->explained = true;
        flow_writer_skip(reader->writer, (size_t)(to - reader->at));
    }
    reader->at = to;
}

void etm4_reader_drop_sync(struct etm4_reader *reader)
{
    reader->state = ETM4_SEEKING;
    reader->explained = true;
    reader->sync_losses++;
}

void etm4_reader_lose_sync(struct etm4_reader *reader, enum gap_reason reason)
{
    flow_writer_add_gap(reader->writer, reason, 0);
    etm4_reader_drop_sync(reader);
}

static bool seek_sync(struct etm4_reader *reader)
{
    const uint8_t *sync = etm4_find_sync(reader->at, reader->end);
    if (sync) {
        skip_to(reader, sync);
        reader->state = ETM4_AWAITING_INFO;
        reader->explained = false;
    } else if (reader->end - reader->at >= ETM4_SYNC_SIZE) {
        skip_to(reader, reader->end - (ETM4_SYNC_SIZE - 1)); /* the rest may begin a sync */
    }
    return sync;
}

/*
 * After a change of thread, or a pause, the last timestamp may be far in the past. The next one is
 * then the better guide to what is mapped, unless another such change comes before it.
 */
static void announce_next_timestamp(struct etm4_reader *reader)
{
    struct etm4_packet_state packet_state = reader->packet_state;
    struct etm4_packet packet;
    bool any_will_do = !flow_writer_has_timestamp(reader->writer);
    int size = 0;
    const uint8_t *at = reader->at;
    for (; (size = etm4_parse(&reader->config, &packet_state, at, reader->end, &packet)) > 0;
         at += size) {
        if (packet.type == ETM4_TIMESTAMP && packet.timestamp != 0) {
            flow_writer_announce_timestamp(reader->writer, packet.timestamp);
            return;
        }
        if (!any_will_do && (packet.has_core_state || packet.type == ETM4_TRACE_ON))
            return;
    }
    reader->no_timestamp_until = size == ETM4_INCOMPLETE ? reader->end : at;
}

/* Returns whether the decoder should get the packet. */
static bool accept_packet(struct etm4_reader *reader, const struct etm4_packet *packet)
{
    if (packet->type == ETM4_OVERFLOW) {
        etm4_reader_lose_sync(reader, GAP_OVERFLOW);
        return false;
    }
    /* The core acts on branch futures, and so may branch where the code has no branch. */
    if (packet->type == ETM4_BRANCH_FUTURE_FLUSH) {
        etm4_reader_lose_sync(reader, GAP_UNSUPPORTED);
        return false;
    }
    if (packet->type == ETM4_TRACE_INFO)
        reader->state = ETM4_IN_SYNC;
    if (reader->state != ETM4_IN_SYNC)
        return packet->type == ETM4_SYNC;
    if (packet->type == ETM4_TIMESTAMP)
        flow_writer_announce_timestamp(reader->writer, packet->timestamp);
    else if (reader->at > reader->no_timestamp_until &&
             (packet->has_core_state || packet->type == ETM4_TRACE_ON))
        announce_next_timestamp(reader);
    return true;
}

bool etm4_reader_next(struct etm4_reader *reader, struct etm4_packet *packet)
{
    while (reader->at < reader->end) {
        if (reader->state == ETM4_SEEKING && !seek_sync(reader))
            return false;
        int size =
            etm4_parse(&reader->config, &reader->packet_state, reader->at, reader->end, packet);
        if (size == ETM4_INCOMPLETE)
            return false;
        if (size == ETM4_INVALID) {
            etm4_reader_lose_sync(reader, GAP_DAMAGED);
            continue;
        }
        reader->cursor->byte = (uint32_t)(reader->at - reader->start);
        reader->packet_start = reader->at;
        reader->at += size;
        if (accept_packet(reader, packet))
            return true;
    }
    return false;
}

void etm4_reader_finish(struct etm4_reader *reader, bool goes_on)
{
    if (goes_on) {
        reader->carried = (size_t)(reader->end - reader->at);
        g_assert(reader->carried <= sizeof reader->carry);
        if (reader->carried > 0)
            memcpy(reader->carry, reader->at, reader->carried);
    } else {
        skip_to(reader, reader->end);
    }
    g_clear_pointer(&reader->joined, g_free);
}
