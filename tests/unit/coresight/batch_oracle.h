/* Checks the batch reader against etm4_parse(), for its unit test and its fuzzer. */
#pragma once

#include "daemon/decode/coresight/etm4/batch_reader.h"
#include "daemon/decode/coresight/etm4/interpreter.h"
#include "daemon/decode/engine/batch_follower.h"

static const struct etm4_config oracle_config = {.vmid_bytes = 4, .context_id_bytes = 4};

/* How far etm4_parse() has got through a batch. */
struct batch_check {
    const struct batch *batch;
    struct etm4_packet_state packet_state;
    struct batch_progress done;
    struct batch_position last_atoms;
    bool has_gone_back;
};

static inline void check_listed(const struct batch_check *check, const struct batch_list *list,
                                uint32_t index, uint32_t byte)
{
    g_assert_cmpuint(index, <, list->count);
    g_assert_cmpuint(list->bytes[index], ==, byte);
    g_assert_cmpuint(list->decisions[index], ==, check->done.decisions);
}

static inline void check_atoms(struct batch_check *check, uint32_t atoms, uint32_t byte)
{
    const struct batch *batch = check->batch;
    uint32_t first = check->done.decisions;
    for (; atoms > 1; atoms >>= 1) {
        uint32_t index = check->done.decisions++;
        g_assert_cmpuint(index, <, batch->decision_count);
        g_assert_cmpuint(batch->decisions[index / 8] >> index % 8 & 1, ==, atoms & 1);
        batch->find_decision(batch, &check->last_atoms, index);
        g_assert_true(check->last_atoms.byte == byte && check->last_atoms.decisions == first);
    }
}

static inline void check_target(struct batch_check *check, struct etm4_address address,
                                uint32_t byte)
{
    static struct etm4_interpreter core;
    const struct batch *batch = check->batch;
    uint32_t index = check->done.targets++;
    check_listed(check, &batch->targets, index, byte);
    core.aarch64 = check->packet_state.aarch64;
    struct code_address expected = etm4_code_address(&core, address);
    struct code_address actual = batch_address_of(batch, batch_target(batch, index));
    g_assert_cmphex(actual.address, ==, expected.address);
    g_assert_cmpint(actual.mode, ==, expected.mode);
}

/* Returns the packet's size. */
static inline uint32_t check_packet(struct batch_check *check, uint32_t byte, size_t batch_size)
{
    const struct batch *batch = check->batch;
    uint64_t earlier = check->packet_state.timestamp;
    struct etm4_packet packet;
    int size = etm4_parse(&oracle_config, &check->packet_state, batch->trace + byte,
                          batch->trace + batch_size, &packet);
    g_assert_cmpint(size, >, 0);
    g_assert_cmpuint(etm4_batch_packet_size(batch->trace + byte), ==, size);
    g_assert_false(packet.has_core_state);
    if (packet.type == ETM4_ATOMS) {
        check_atoms(check, packet.atoms, byte);
    } else if (packet.type == ETM4_TARGET) {
        check_target(check, packet.address, byte);
    } else if (packet.type == ETM4_TIMESTAMP) {
        check_listed(check, &batch->timestamps, check->done.timestamps, byte);
        g_assert_cmphex(batch->counters[check->done.timestamps], ==, packet.timestamp);
        check->done.timestamps++;
        check->has_gone_back |= packet.timestamp < earlier;
    } else {
        g_assert_cmpint(packet.type, ==, ETM4_NOTHING);
    }
    return (uint32_t)size;
}

static inline void check_batch(const struct batch *batch, size_t size,
                               const struct etm4_packet_state *before,
                               const struct etm4_packet_state *after)
{
    struct batch_check check = {.batch = batch, .packet_state = *before};
    for (uint32_t byte = 0; byte < size;)
        byte += check_packet(&check, byte, size);
    if (size > 0) {
        g_assert_cmpuint(batch->decision_count, ==, check.done.decisions);
        g_assert_cmpuint(batch->targets.count, ==, check.done.targets);
        g_assert_cmpuint(batch->timestamps.count, ==, check.done.timestamps);
        g_assert_cmpint(batch->timestamps_go_back, ==, check.has_gone_back);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(after->addresses); i++) {
        g_assert_cmphex(after->addresses[i].value, ==, check.packet_state.addresses[i].value);
        g_assert_cmpint(after->addresses[i].thumb, ==, check.packet_state.addresses[i].thumb);
    }
    g_assert_cmphex(after->timestamp, ==, check.packet_state.timestamp);
    g_assert_cmpint(after->aarch64, ==, before->aarch64);
}

/*
 * Reads all the bytes as a decoder does: in batches where it can, and else by etm4_parse(). With
 * no scanner, the reader chooses. Returns how many bytes were in batches.
 */
static inline size_t check_batch_reader(batch_scanner *scanner, bool aarch64, const uint8_t *at,
                                        const uint8_t *end)
{
    struct batch *batch = batch_follower_own_batch();
    struct etm4_packet_state packet_state = {.aarch64 = aarch64};
    size_t batched = 0;
    while (at < end) {
        struct etm4_packet_state before = packet_state;
        size_t size = scanner ? etm4_batch_read_with(scanner, batch, &packet_state, at, end)
                              : etm4_batch_read(batch, &packet_state, at, end);
        g_assert_cmpuint(size, <=, end - at);
        check_batch(batch, size, &before, &packet_state);
        batched += size;
        at += size;
        if (size == 0) {
            struct etm4_packet packet;
            int parsed = etm4_parse(&oracle_config, &packet_state, at, end, &packet);
            at += MAX(parsed, 1);
        }
    }
    return batched;
}
