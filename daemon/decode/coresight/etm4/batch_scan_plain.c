/*
 * A state machine goes over the bytes, and lists where the packets of each kind begin. Then each
 * list is decoded by a loop of its own. Hardly a branch depends on the trace.
 */
#include "daemon/base/hot_loop.h"
#include "daemon/decode/coresight/etm4/batch_scan.h"
#include "daemon/decode/coresight/etm4/packet.h"

#include <pthread.h>
#include <string.h>

enum {
    STRIDE = 8 /* the state machine looks for its end only this often */
};

/* What the last byte was. */
enum state {
    END_OF_PACKET,
    ATOMS,
    MATCH_HEADER,
    TIMESTAMP_HEADER,
    IN_TIMESTAMP,
    SHORT_HEADER,
    LONG32_HEADER,
    LONG64_HEADER,
    ONE_BYTE_LEFT, /* and so on, up to seven */
    STOPPED = ONE_BYTE_LEFT + 7,
    STATE_COUNT,
};

/* Four counts in one word, so that one addition updates all. */
enum {
    BYTES_SHIFT = 0,
    ATOMS_SHIFT = 16,
    TARGETS_SHIFT = 32,
    TIMESTAMPS_SHIFT = 48,
};

static struct {
    /*
     * For each byte, the next state from all 16 states. Rotating by four times a state brings four
     * times the next one into bits 2 to 5. That is much quicker than a load that depends on it.
     */
    uint64_t transitions[256];
    uint64_t increments[STATE_COUNT];
    struct {
        uint32_t bits;
        uint32_t count;
    } atoms[256];
} tables;

static enum state state_after_header(unsigned byte)
{
    struct batch_header header = batch_header_of(byte);
    switch (header.kind) {
    case PACKET_ATOMS:
        return ATOMS;
    case PACKET_TIMESTAMP:
        return TIMESTAMP_HEADER;
    case PACKET_TARGET:
        if (header.size <= 2)
            return header.size == 1 ? MATCH_HEADER : SHORT_HEADER;
        return header.size == 5 ? LONG32_HEADER : LONG64_HEADER;
    case PACKET_UNUSED:
        return header.size == 1 ? END_OF_PACKET : ONE_BYTE_LEFT;
    default:
        return STOPPED;
    }
}

static bool is_between_packets(enum state state)
{
    return state == END_OF_PACKET || state == ATOMS || state == MATCH_HEADER;
}

static enum state state_after(enum state state, unsigned byte)
{
    if (is_between_packets(state))
        return state_after_header(byte);
    switch (state) {
    case TIMESTAMP_HEADER:
    case IN_TIMESTAMP:
        return byte & 0x80 ? IN_TIMESTAMP : END_OF_PACKET;
    case SHORT_HEADER:
        return byte & 0x80 ? ONE_BYTE_LEFT : END_OF_PACKET;
    case LONG32_HEADER:
        return ONE_BYTE_LEFT + 2;
    case LONG64_HEADER:
        return ONE_BYTE_LEFT + 6;
    case ONE_BYTE_LEFT:
        return END_OF_PACKET;
    default:
        return state == STOPPED ? STOPPED : state - 1;
    }
}

static void make_tables(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint64_t next = 0;
        for (enum state state = 0; state < STATE_COUNT; state++)
            next |= (uint64_t)state_after(state, byte) << 4 * state;
        tables.transitions[byte] = next << 2 | next >> 62;
        unsigned count = g_bit_storage(etm4_atoms[byte]) - 1;
        tables.atoms[byte].count = count;
        tables.atoms[byte].bits = etm4_atoms[byte] & ((1U << count) - 1);
    }
    for (enum state state = 0; state < STOPPED; state++) {
        bool is_target = state == MATCH_HEADER || (state >= SHORT_HEADER && state <= LONG64_HEADER);
        tables.increments[state] = 1 << BYTES_SHIFT | (state == ATOMS) << ATOMS_SHIFT |
                                   (uint64_t)is_target << TARGETS_SHIFT |
                                   (uint64_t)(state == TIMESTAMP_HEADER) << TIMESTAMPS_SHIFT;
    }
}

/* Where packets begin. Some lists have the first two of the four counts, as they were before it. */
struct headers {
    uint32_t size; /* of the packets that are listed */
    uint32_t atom_count;
    uint32_t target_count;
    uint32_t timestamp_count;
    uint16_t atoms[BATCH_MAX_BYTES + 1];
    uint32_t targets[BATCH_MAX_BYTES + 1];
    uint32_t timestamps[BATCH_MAX_BYTES + 1];
    uint16_t decisions_before[BATCH_MAX_BYTES + 1]; /* by packet of atoms */
};

static inline uint16_t byte_of(uint32_t header)
{
    return (uint16_t)(header >> BYTES_SHIFT);
}

/* Each byte is written to all three lists, and stays only in the list whose count then grows. */
static HOT_LOOP void list_headers(struct headers *headers, const uint8_t *bytes, size_t size)
{
    uint64_t counts = 0;
    unsigned state = 4 * END_OF_PACKET;
    for (const uint8_t *at = bytes; at < bytes + size && state != 4 * STOPPED; at += STRIDE) {
#pragma GCC unroll 8
        for (unsigned i = 0; i < STRIDE; i++) {
            uint64_t next = tables.transitions[at[i]];
            state = (next >> state | next << (-state & 63)) & 60;
            headers->atoms[(uint32_t)counts >> ATOMS_SHIFT] = (uint16_t)counts;
            headers->targets[(uint16_t)(counts >> TARGETS_SHIFT)] = (uint32_t)counts;
            headers->timestamps[counts >> TIMESTAMPS_SHIFT] = (uint32_t)counts;
            counts += *(const uint64_t *)((const char *)tables.increments + 2 * (size_t)state);
        }
    }
    headers->size = (uint16_t)(counts >> BYTES_SHIFT);
    headers->atom_count = (uint16_t)(counts >> ATOMS_SHIFT);
    headers->target_count = (uint16_t)(counts >> TARGETS_SHIFT);
    headers->timestamp_count = (uint16_t)(counts >> TIMESTAMPS_SHIFT);
    /* The last packet may go on. If it is longer than any can be, read_timestamps() cuts it off. */
    for (enum state last = state / 4; last != STOPPED && !is_between_packets(last) &&
                                      headers->size < size + BATCH_SCAN_LOOKAHEAD;)
        last = state_after(last, bytes[headers->size++]);
}

/* Leaves out the packets from this timestamp on. */
static void cut_at_timestamp(struct headers *headers, uint32_t index)
{
    headers->size = byte_of(headers->timestamps[index]);
    headers->atom_count = headers->timestamps[index] >> ATOMS_SHIFT;
    headers->timestamp_count = index;
    while (headers->target_count > 0 &&
           byte_of(headers->targets[headers->target_count - 1]) > headers->size)
        headers->target_count--;
}

static HOT_LOOP void read_timestamps(struct batch *batch, struct headers *headers, uint64_t counter)
{
    bool goes_back = false;
    for (uint32_t i = 0; i < headers->timestamp_count; i++) {
        const uint8_t *header = batch->trace + byte_of(headers->timestamps[i]);
        uint64_t all = 0;
        memcpy(&all, header + 1, sizeof all);
        uint32_t payload = (uint32_t)GUINT64_FROM_LE(all);
        uint32_t last_bytes = ~payload & 0x80808080;
        uint64_t previous = counter;
        if (G_LIKELY(last_bytes)) {
            unsigned length = (unsigned)__builtin_ctz(last_bytes) / 8 + 1;
            payload &= last_bytes ^ (last_bytes - 1);
            payload = (payload & 0x007f007f) | (payload & 0x7f007f00) >> 1;
            payload = (payload & 0x3fff) | (payload >> 16) << 14;
            counter = (counter & UINT64_MAX << 7 * length) | payload;
        } else if (~all & UINT64_C(0x8080808080808080) || header[9] < 0x80) {
            counter = batch_read_timestamp(header, counter);
        } else {
            /* A ninth byte is the last, whatever its top bit. The state machine cannot count. */
            cut_at_timestamp(headers, i);
        }
        goes_back |= counter < previous;
        batch->counters[i] = counter;
    }
    batch->timestamps_go_back = goes_back;
}

static HOT_LOOP void read_atoms(struct batch *batch, struct headers *headers)
{
    const uint8_t *bytes = batch->trace;
    struct decision_writer writer = {0};
    size_t count = headers->atom_count;
    for (size_t i = 0; i < count; i++) {
        headers->decisions_before[i] = (uint16_t)writer.count;
        uint8_t packet = bytes[headers->atoms[i]];
        decision_writer_add(&writer, batch, tables.atoms[packet].bits, tables.atoms[packet].count);
    }
    headers->decisions_before[count] = (uint16_t)writer.count;
    batch->decision_count = writer.count;
}

static void fill_list(struct batch_list *list, const struct headers *headers, const uint32_t *found,
                      uint32_t count)
{
    list->count = count;
    for (uint32_t i = 0; i < count; i++) {
        list->bytes[i] = byte_of(found[i]);
        list->decisions[i] = headers->decisions_before[found[i] >> ATOMS_SHIFT];
    }
}

size_t batch_scan_plain(struct batch *batch, size_t available, uint64_t counter)
{
    if (available < BATCH_SCAN_LOOKAHEAD + STRIDE)
        return 0;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);
    struct headers headers;
    list_headers(&headers, batch->trace,
                 MIN(available - BATCH_SCAN_LOOKAHEAD, BATCH_MAX_BYTES) / STRIDE * STRIDE);
    read_timestamps(batch, &headers, counter);
    read_atoms(batch, &headers);
    fill_list(&batch->targets, &headers, headers.targets, headers.target_count);
    fill_list(&batch->timestamps, &headers, headers.timestamps, headers.timestamp_count);
    return headers.size;
}
