#include "daemon/decode/coresight/etm4/batch_reader.h"

#include "daemon/base/hot_loop.h"

#include <pthread.h>
#include <string.h>

enum {
    THUMB = 1 /* bit 0 of an address is free to say so */
};

/* How to make an address from a packet's payload and from earlier addresses. */
struct address_form {
    uint64_t from_recent[3]; /* the bits that come from each of the last three addresses */
    uint64_t unmoved;        /* the bits of the payload that stay where they are */
    uint64_t moved[2];       /* and those that move up by one bit, and by two */
    uint64_t thumb;
} __attribute__((aligned(64)));

/* By AArch64, by the header's low bits, and by bit 7 of the next byte. */
static struct address_form forms[2][16][2];
static batch_scanner *fastest_scanner;

static struct address_form form_of(unsigned header, bool has_second_byte, bool aarch64)
{
    unsigned size = batch_header_of(header).size;
    struct address_form form = {0};
    if (size == 1) {
        form.from_recent[header % 4] = UINT64_MAX;
        return form;
    }
    bool thumb = header == 0x96 || header == 0x9b || header == 0x9e;
    form.thumb = thumb;
    uint64_t second = 0;
    if (batch_is_short_address(header)) {
        form.from_recent[0] = UINT64_MAX << (9 - thumb + 8 * has_second_byte);
        second = has_second_byte ? 0xff00 : 0;
    } else {
        uint64_t given = size == 5 ? UINT32_MAX : UINT64_MAX;
        form.from_recent[0] = aarch64 ? ~given : 0;
        form.unmoved = given & ~UINT64_C(0xffff);
        second = thumb ? 0xff00 : 0x7f00;
    }
    form.moved[!thumb] = 0x7f;
    *(thumb ? &form.unmoved : &form.moved[0]) |= second;
    return form;
}

static void prepare(void)
{
    for (unsigned i = 0; i < 64; i++)
        forms[i / 32][i / 2 % 16][i % 2] = form_of(0x90 + i / 2 % 16, i % 2, i / 32);
    fastest_scanner = batch_scan_by_avx512() ?: batch_scan_by_avx2() ?: batch_scan_plain;
}

static HOT_LOOP void read_targets(struct batch *batch, struct etm4_packet_state *packet_state)
{
    struct etm4_address *recent = packet_state->addresses;
    uint64_t *next = batch->target_values;
    uint64_t values[3];
    for (int i = 0; i < 3; i++)
        values[i] = recent[i].value | (recent[i].thumb ? THUMB : 0);
    uint64_t mask = packet_state->aarch64 ? ~(uint64_t)THUMB : UINT32_MAX;
    const struct address_form(*by_header)[2] = forms[packet_state->aarch64];
    const uint8_t *trace = batch->trace;
    uint64_t last = values[0];
    uint64_t second = values[1];
    uint64_t third = values[2];
    const uint16_t *end = batch->targets.bytes + batch->targets.count;
    for (const uint16_t *byte = batch->targets.bytes; byte < end; byte++, next++) {
        uint64_t payload = 0;
        memcpy(&payload, trace + *byte + 1, sizeof payload);
        payload = GUINT64_FROM_LE(payload);
        const struct address_form *form = &by_header[trace[*byte] % 16][payload >> 7 & 1];
        uint64_t given = (payload & form->unmoved) + 2 * (payload & form->moved[0]) +
                         4 * (payload & form->moved[1]) + form->thumb;
        given += (second & form->from_recent[1]) + (third & form->from_recent[2]);
        third = second;
        second = last;
        last = (last & form->from_recent[0]) | given;
        *next = last & mask;
    }
    values[0] = last;
    values[1] = second;
    values[2] = third;
    for (int i = 0; i < 3; i++)
        recent[i] = (struct etm4_address){values[i] & ~(uint64_t)THUMB, values[i] & THUMB};
}

size_t etm4_batch_packet_size(const uint8_t *packet)
{
    struct batch_header header = batch_header_of(*packet);
    size_t most = header.kind == PACKET_TIMESTAMP ? 10 : batch_is_short_address(*packet) ? 3 : 0;
    size_t size = header.size;
    while (size < most && packet[size - 1] & 0x80)
        size++;
    return size;
}

static void find_decision(const struct batch *batch, struct batch_position *at, uint32_t decision)
{
    for (;;) {
        const uint8_t *packet = batch->trace + at->byte;
        uint32_t count = g_bit_storage(etm4_atoms[*packet]) - 1;
        if (decision < at->decisions + count)
            return;
        at->byte += (uint32_t)etm4_batch_packet_size(packet);
        at->decisions += count;
    }
}

void etm4_batch_set_modes(struct batch *batch, bool aarch64)
{
    batch->modes[0] = aarch64 ? ARM_A64 : ARM_A32;
    batch->modes[1] = aarch64 ? ARM_A64 : ARM_T32;
}

static void prepare_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
}

size_t etm4_batch_read_with(batch_scanner *scan, struct batch *batch,
                            struct etm4_packet_state *packet_state, const uint8_t *at,
                            const uint8_t *end)
{
    prepare_once();
    batch->trace = at;
    size_t size = scan(batch, (size_t)(end - at), packet_state->timestamp);
    if (size == 0)
        return 0;
    batch->find_decision = find_decision;
    etm4_batch_set_modes(batch, packet_state->aarch64);
    read_targets(batch, packet_state);
    if (batch->timestamps.count > 0)
        packet_state->timestamp = batch->counters[batch->timestamps.count - 1];
    return size;
}

size_t etm4_batch_read(struct batch *batch, struct etm4_packet_state *packet_state,
                       const uint8_t *at, const uint8_t *end)
{
    if (at == end || batch_header_of(*at).kind == PACKET_OTHER)
        return 0;
    prepare_once();
    return etm4_batch_read_with(fastest_scanner, batch, packet_state, at, end)
               ?: etm4_batch_read_with(batch_scan_plain, batch, packet_state, at, end);
}
