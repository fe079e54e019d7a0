#include "daemon/decode/coresight/etm4/speculation.h"

enum {
    /* Real units hold a few hundred elements at most. */
    MAX_HELD = 1 << 16,
    FIRST_CAPACITY = 64,
};

void speculation_clear(struct speculation *speculation)
{
    g_free(speculation->ring);
    *speculation = (struct speculation){0};
}

static struct etm4_packet *held(const struct speculation *speculation, uint32_t index)
{
    return &speculation->ring[(speculation->first + index) & (speculation->capacity - 1)];
}

void speculation_copy(struct speculation *to, const struct speculation *from)
{
    *to = *from;
    to->first = 0;
    to->capacity = 1U << g_bit_storage(from->count | 4);
    to->ring = g_new(struct etm4_packet, to->capacity);
    for (uint32_t i = 0; i < from->count; i++)
        to->ring[i] = *held(from, i);
}

static void grow(struct speculation *speculation)
{
    uint32_t capacity = MAX(2 * speculation->capacity, FIRST_CAPACITY);
    struct etm4_packet *ring = g_new(struct etm4_packet, capacity);
    for (uint32_t i = 0; i < speculation->count; i++)
        ring[i] = *held(speculation, i);
    g_free(speculation->ring);
    speculation->ring = ring;
    speculation->capacity = capacity;
    speculation->first = 0;
}

static unsigned count_atoms(uint32_t atoms)
{
    return g_bit_storage(atoms) - 1;
}

static uint32_t oldest_atoms(uint32_t atoms, uint64_t count)
{
    return (atoms & ((1u << count) - 1)) | 1u << count;
}

/* P0 elements are those that commits and cancels count. */
static unsigned count_p0(const struct etm4_config *config, const struct etm4_packet *packet)
{
    if (packet->type == ETM4_ATOMS)
        return count_atoms(packet->atoms);
    return packet->type == ETM4_EXCEPTION || packet->type == ETM4_SOURCE_ADDRESS ||
           packet->type == ETM4_Q || packet->type == ETM4_EXCEPTION_RETURN ||
           packet->type == ETM4_FUNCTION_RETURN ||
           (packet->type == ETM4_TRANSACTION_START && config->transaction_start_is_p0);
}

static void commit(struct speculation *speculation, uint64_t count)
{
    uint64_t unseen = MIN(count, speculation->unseen);
    speculation->unseen -= unseen;
    speculation->allowed += count - unseen;
    speculation->depth -= count;
}

static void hold(struct speculation *speculation, const struct etm4_config *config,
                 const struct etm4_packet *packet)
{
    if (speculation->count == speculation->capacity)
        grow(speculation);
    *held(speculation, speculation->count++) = *packet;
    speculation->depth += count_p0(config, packet);
    if (speculation->depth > config->max_speculation) /* the oldest is committed implicitly */
        commit(speculation, speculation->depth - config->max_speculation);
}

/* Drops the newest P0 elements and the packets that followed them. Timestamps stay. */
static void cancel(struct speculation *speculation, const struct etm4_config *config,
                   uint64_t count)
{
    speculation->depth -= count;
    uint32_t kept = speculation->count;
    while (kept > 0 && count > 0) {
        struct etm4_packet *packet = held(speculation, kept - 1);
        unsigned elements = count_p0(config, packet);
        if (elements > count)
            packet->atoms = oldest_atoms(packet->atoms, elements - count);
        else
            kept--;
        count -= MIN(count, elements);
    }
    for (uint32_t i = kept; i < speculation->count; i++) {
        if (held(speculation, i)->type == ETM4_TIMESTAMP)
            *held(speculation, kept++) = *held(speculation, i);
    }
    speculation->count = kept;
    speculation->unseen -= count;
}

/* The newest atom went the other way, so the addresses after it are void. */
static bool mispredict(struct speculation *speculation)
{
    for (uint32_t i = speculation->count; i-- > 0;) {
        struct etm4_packet *packet = held(speculation, i);
        if (packet->type == ETM4_ATOMS) {
            packet->atoms ^= oldest_atoms(0, count_atoms(packet->atoms)) >> 1;
            return true;
        }
        if (packet->type == ETM4_TARGET)
            packet->has_address = false;
    }
    return speculation->unseen > 0;
}

bool speculation_add(struct speculation *speculation, const struct etm4_config *config,
                     const struct etm4_packet *packet)
{
    switch (packet->type) {
    case ETM4_NOTHING:
    case ETM4_SYNC:
        return true;
    case ETM4_COMMIT:
        if (packet->count > speculation->depth)
            return false;
        commit(speculation, packet->count);
        break;
    case ETM4_CANCEL:
        if (packet->atoms)
            hold(speculation, config,
                 &(struct etm4_packet){.type = ETM4_ATOMS, .atoms = packet->atoms});
        if (packet->count > speculation->depth)
            return false;
        cancel(speculation, config, packet->count);
        return !packet->mispredict || mispredict(speculation);
    case ETM4_DISCARD:
        cancel(speculation, config, speculation->depth);
        hold(speculation, config, packet);
        break;
    case ETM4_TRACE_INFO:
        if (!speculation->started)
            speculation->depth = speculation->unseen = packet->count;
        speculation->started = true;
        hold(speculation, config, packet);
        break;
    default:
        hold(speculation, config, packet);
        break;
    }
    return speculation->count <= MAX_HELD;
}

bool speculation_release(struct speculation *speculation, const struct etm4_config *config,
                         struct etm4_packet *packet)
{
    if (speculation->count == 0 || speculation->unseen > 0)
        return false;
    struct etm4_packet *oldest = held(speculation, 0);
    unsigned elements = count_p0(config, oldest);
    if (elements > 0 && speculation->allowed == 0)
        return false;
    *packet = *oldest;
    if (elements > speculation->allowed) {
        packet->atoms = oldest_atoms(oldest->atoms, speculation->allowed);
        oldest->atoms >>= speculation->allowed;
    } else {
        speculation->first++;
        speculation->count--;
    }
    speculation->allowed -= MIN(elements, speculation->allowed);
    return true;
}
