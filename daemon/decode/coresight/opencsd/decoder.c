#include "daemon/decode/coresight/opencsd/decoder.h"

#include "daemon/decode/coresight/etm/exception.h"
#include "daemon/decode/coresight/etm4/decoder.h"
#include "daemon/decode/coresight/etm4/reader.h"
#include "daemon/decode/coresight/opencsd/etm3.h"
#include "daemon/decode/coresight/opencsd/library.h"
#include "daemon/decode/coresight/opencsd/tree.h"

#include <string.h>

enum {
    /*
     * The library reads code again each time that it runs, with no limit. These limit the bytes
     * read.
     */
    READS_PER_PACKET = 1 << 20,
    READS_PER_CHUNK = 32 << 20,
    READS_PER_TRACE_BYTE = 16 << 10,
    /* One byte holds 24 atoms at most, but a source address stands for any number of them. */
    RANGES_PER_CHUNK = 1 << 20,
    RANGES_PER_TRACE_BYTE = 32,
    /* How many elements may be speculative. Real units hold a few hundred at most. */
    MAX_SPECULATIVE = 1024,
    /*
     * Version 1.3.3 ignores the commits in cycle count packets. This version is known to count
     * them.
     */
    VERSION_WITH_ALL_COMMITS = 0x010800,
    MAX_POSTPONED = 2 * ETM4_MAX_PACKET_SIZE,
};

enum {
    HEADER_TRACE_INFO = 0x01,
    HEADER_FUNCTION_RETURN = 0x05,
    HEADER_COMMIT = 0x2d,
    HEADER_LONG_ADDRESS = 0x9d,
    HEADER_TAKEN_ATOM = 0xf7,
    LONG_ADDRESS_SIZE = 9,
};

struct opencsd {
    struct etm_unit unit;
    struct flow_writer *writer;
    struct opencsd_tree *tree; /* NULL if the library refuses the unit */
    struct elements elements;
    uint32_t generation; /* flow_writer_generation() when the tree's cache was emptied */
    int64_t packet_reads_left;
    int64_t reads_left; /* for this chunk */

    struct etm3_queue *etm3; /* NULL for other protocols */
    bool needs_etm3_ignore;

    /* For ETMv4 and ETE: */
    struct etm4_reader reader;
    uint32_t sync_losses; /* the reader's count when the tree was last reset */
    bool has_trace_info;
    bool has_missed_commits;
    bool ends_in_atom; /* an atom has come since the last address */
    uint8_t postponed[MAX_POSTPONED];
    size_t postponed_size;
};

static uint32_t read_memory(void *user_data, uint64_t address, uint32_t wanted, uint8_t *into)
{
    struct opencsd *opencsd = user_data;
    if (MIN(opencsd->reads_left, opencsd->packet_reads_left) < wanted)
        elements_fail(&opencsd->elements, GAP_WRONG_IMAGE);
    if (opencsd->elements.have_failed)
        return 0;
    opencsd->reads_left -= wanted;
    opencsd->packet_reads_left -= wanted;
    uint32_t done = 0;
    while (done < wanted) {
        const struct mapped_range *mapped = flow_writer_resolve(opencsd->writer, address + done);
        if (!mapped->image)
            break;
        uint64_t offset = address + done - mapped->bias;
        uint32_t size = (uint32_t)MIN(wanted - done, mapped->start + mapped->size - address - done);
        memcpy(into + done, mapped->segment->bytes + (offset - mapped->segment->offset), size);
        done += size;
    }
    /* The library reads four bytes even for a Thumb instruction of two that ends the code. */
    bool may_be_thumb = opencsd->etm3 || opencsd->elements.mode != ARM_A64;
    if (done == 2 && wanted >= 4 && into[1] < 0xe8 && may_be_thumb) {
        memset(into + done, 0, 2);
        done += 2;
    }
    return done;
}

static void take_element(void *user_data, ocsd_trc_index_t index,
                         const ocsd_generic_trace_elem *element)
{
    struct opencsd *opencsd = user_data;
    /* For ETMv4 the reader has already announced the timestamp. */
    if (element->elem_type == OCSD_GEN_TRC_ELEM_TIMESTAMP && !etm_unit_is_v4(&opencsd->unit))
        flow_writer_announce_timestamp(opencsd->writer, element->timestamp);
    if (opencsd->etm3)
        etm3_queue_take_element(opencsd->etm3, element);
    else
        elements_take(&opencsd->elements, index, element);
}

static void take_older_packet(void *user_data, ocsd_trc_index_t index, const void *packet)
{
    struct opencsd *opencsd = user_data;
    const ocsd_ptm_pkt *ptm = packet;
    if (opencsd->etm3)
        opencsd->needs_etm3_ignore = etm3_queue_take_packet(opencsd->etm3, packet);
    else if (ptm->type == PTM_PKT_WPOINT_UPDATE)
        elements_expect_walk(&opencsd->elements, index,
                             (struct etm4_address){.value = ptm->addr.val});
}

static void *create(const struct unit *generic, struct flow_writer *writer)
{
    static const struct opencsd_callbacks callbacks = {read_memory, take_element,
                                                       take_older_packet};
    struct opencsd *opencsd = g_new0(struct opencsd, 1);
    opencsd->unit = etm_unit_of(generic);
    opencsd->writer = writer;
    const struct etm_unit *unit = &opencsd->unit;
    if (unit->version == ETM_VERSION_ETM3)
        opencsd->etm3 = etm3_queue_new(&opencsd->elements);
    if (!etm_unit_is_v4(unit) || etm4_is_instruction_trace(unit))
        opencsd->tree = opencsd_tree_new(unit, &callbacks, opencsd);
    return opencsd;
}

static void destroy(void *state)
{
    struct opencsd *opencsd = state;
    opencsd_tree_free(opencsd->tree);
    etm3_queue_free(opencsd->etm3);
    elements_reset(&opencsd->elements, NULL, NULL);
    g_free(opencsd);
}

static void forget_trace(struct opencsd *opencsd)
{
    elements_reset(&opencsd->elements, &opencsd->unit, opencsd->writer);
    if (opencsd->etm3)
        etm3_queue_reset(opencsd->etm3);
    opencsd->has_trace_info = opencsd->has_missed_commits = opencsd->ends_in_atom = false;
    opencsd->needs_etm3_ignore = false;
    opencsd->postponed_size = 0;
    opencsd->sync_losses = opencsd->reader.sync_losses;
    if (opencsd->tree)
        opencsd_tree_reset(opencsd->tree);
}

static void reset(void *state)
{
    struct opencsd *opencsd = state;
    etm4_reader_init(&opencsd->reader, &opencsd->unit, opencsd->writer);
    forget_trace(opencsd);
}

static bool feed(struct opencsd *opencsd, const uint8_t *bytes, size_t size)
{
    if (opencsd->generation != flow_writer_generation(opencsd->writer)) {
        opencsd->generation = flow_writer_generation(opencsd->writer);
        opencsd_tree_forget_memory(opencsd->tree);
    }
    opencsd->packet_reads_left = READS_PER_PACKET;
    opencsd->reads_left += (int64_t)size * READS_PER_TRACE_BYTE;
    opencsd->elements.ranges_left += (int64_t)size * RANGES_PER_TRACE_BYTE;
    return opencsd_tree_feed(opencsd->tree, bytes, size) && !opencsd->elements.have_failed;
}

static enum gap_reason reason_for_failure(const struct opencsd *opencsd)
{
    return opencsd->elements.have_failed ? opencsd->elements.failure : GAP_DAMAGED;
}

/* Commits are fed one at a time, or the library would read code before reporting a new thread. */
static bool feed_commits(struct opencsd *opencsd, uint32_t count)
{
    static const uint8_t commit_one[] = {HEADER_COMMIT, 1};
    bool is_fed = count <= MAX_SPECULATIVE;
    for (uint32_t i = 0; is_fed && i < count; i++)
        is_fed = feed(opencsd, commit_one, sizeof commit_one);
    return is_fed;
}

/*
 * Some versions forget that the next commits are for elements from before the sync point, and
 * commit later elements too soon. So this feeds atoms in place of the unseen elements. The library
 * drops them, as it has no address yet.
 */
static bool feed_unseen(struct opencsd *opencsd, uint32_t count)
{
    if (count > MIN(opencsd->reader.config.max_speculation, MAX_SPECULATIVE))
        return false;
    uint8_t packets[2 + MAX_SPECULATIVE] = {HEADER_TRACE_INFO, 0};
    memset(packets + 2, HEADER_TAKEN_ATOM, count);
    return feed(opencsd, packets, 2 + count);
}

/* The elements whose commits the library ignored are lost when it drops what is speculative. */
static void report_missed_commits(struct opencsd *opencsd)
{
    if (opencsd->has_missed_commits)
        flow_writer_add_gap(opencsd->writer, GAP_UNSUPPORTED, 0);
    opencsd->has_missed_commits = false;
}

static void spell_address(uint8_t *packet, struct etm4_address address)
{
    packet[0] = HEADER_LONG_ADDRESS + address.thumb;
    packet[1] = address.value >> (address.thumb ? 1 : 2) & 0x7f;
    packet[2] = address.thumb ? address.value >> 8 & 0xff : address.value >> 9 & 0x7f;
    for (unsigned i = 2; i < sizeof address.value; i++)
        packet[1 + i] = (uint8_t)(address.value >> 8 * i);
}

static bool feed_exception(struct opencsd *opencsd, const struct etm4_packet *packet)
{
    const struct etm4_reader *reader = &opencsd->reader;
    const struct etm_unit *unit = &opencsd->unit;
    uint8_t bytes[ETM4_MAX_PACKET_SIZE];
    size_t size = (size_t)(reader->at - reader->packet_start);
    memcpy(bytes, reader->packet_start, size);
    if (!packet->has_address)
        return feed(opencsd, bytes, size);
    /*
     * Mark the address as a branch's target too, so that the library does not walk the code to it.
     */
    if (cortex_m_is_marker(unit, packet->address.value) ||
        etm_exception_is_reset(unit, packet->exception))
        bytes[1] = (uint8_t)((bytes[1] & ~0x01) | 0x40);
    /*
     * Unless an address comes first, the library pops its return stack for that branch. So the two
     * older recent addresses are fed again. With the exception's own, that leaves the library's
     * three recent addresses as they should be.
     */
    if (reader->config.return_stack && (bytes[1] & 0x41) == 0x40) {
        const struct etm4_address *recent = reader->packet_state.addresses;
        uint8_t older[2 * LONG_ADDRESS_SIZE];
        spell_address(older, recent[2]);
        spell_address(older + LONG_ADDRESS_SIZE, recent[1]);
        if (!feed(opencsd, older, sizeof older))
            return false;
        size_t at = bytes[1] & 0x80 ? 3 : 2;
        if (!packet->has_core_state) { /* else it is a long one already */
            spell_address(bytes + at, recent[0]);
            size = at + LONG_ADDRESS_SIZE;
        }
    }
    elements_expect_walk(&opencsd->elements, opencsd_tree_index(opencsd->tree), packet->address);
    return feed(opencsd, bytes, size);
}

/*
 * At a Trace Info the library empties its return stack, even if that holds the last branch's
 * target. So the Trace Info is held back until after any atoms, and so are the timestamps that
 * depend on it. Returns whether the packet was held back.
 */
static bool postpone(struct opencsd *opencsd, const struct etm4_packet *packet)
{
    const struct etm4_reader *reader = &opencsd->reader;
    size_t size = (size_t)(reader->at - reader->packet_start);
    bool waits = opencsd->postponed_size > 0
                     ? packet->type == ETM4_TIMESTAMP
                     : packet->type == ETM4_TRACE_INFO && reader->config.return_stack &&
                           opencsd->ends_in_atom;
    if (!waits || size > MAX_POSTPONED - opencsd->postponed_size)
        return false;
    memcpy(opencsd->postponed + opencsd->postponed_size, reader->packet_start, size);
    opencsd->postponed_size += size;
    return true;
}

/* Feeds what was postponed, unless this packet does not depend on it. */
static bool catch_up(struct opencsd *opencsd, const struct etm4_packet *packet)
{
    if (packet->type == ETM4_ATOMS || packet->type == ETM4_CANCEL)
        opencsd->ends_in_atom = true;
    else if (packet->has_address)
        opencsd->ends_in_atom = false;
    size_t size = opencsd->postponed_size;
    if (size == 0 || packet->type == ETM4_ATOMS || packet->type == ETM4_COMMIT ||
        packet->type == ETM4_CANCEL || packet->type == ETM4_NOTHING)
        return true;
    opencsd->postponed_size = 0;
    return feed(opencsd, opencsd->postponed, size);
}

static bool feed_packet(struct opencsd *opencsd, const struct etm4_packet *packet)
{
    const struct etm4_reader *reader = &opencsd->reader;
    uint8_t header = *reader->packet_start;
    if (packet->type == ETM4_NOTHING && (header == 0 || header == ETM4_HEADER_IGNORE))
        return true;
    if (packet->type == ETM4_TRACE_INFO && !opencsd->has_trace_info) {
        opencsd->has_trace_info = true;
        if (packet->count > 0)
            return feed_unseen(opencsd, packet->count);
    }
    if (packet->type == ETM4_COMMIT && reader->config.max_speculation > 0) {
        if (header == HEADER_COMMIT || ocsd.get_version() >= VERSION_WITH_ALL_COMMITS)
            return feed_commits(opencsd, packet->count);
        opencsd->has_missed_commits |= packet->count > 0;
    }
    if (packet->has_core_state)
        thread_ids_update(&opencsd->elements.ids_in_packets, &packet->core_state.ids);
    if (packet->type == ETM4_EXCEPTION)
        return feed_exception(opencsd, packet);
    /* Put a Function Return first, which the library does count. */
    if (packet->type == ETM4_EXCEPTION_RETURN &&
        opencsd_miscounts_exception_returns(&opencsd->unit))
        return feed(opencsd, (const uint8_t[]){HEADER_FUNCTION_RETURN, header}, 2);
    if (packet->type == ETM4_DISCARD)
        report_missed_commits(opencsd);
    return feed(opencsd, reader->packet_start, (size_t)(reader->at - reader->packet_start));
}

/* The reader finds sync points, timestamps and damage, just as it does for our own decoder. */
static void decode_packets(struct opencsd *opencsd, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct etm4_reader *reader = &opencsd->reader;
    etm4_reader_start(reader, bytes, size);
    struct etm4_packet packet;
    while (etm4_reader_next(reader, &packet)) {
        if (opencsd->sync_losses != reader->sync_losses)
            forget_trace(opencsd);
        if (postpone(opencsd, &packet))
            continue;
        if (!catch_up(opencsd, &packet) || !feed_packet(opencsd, &packet))
            etm4_reader_lose_sync(reader, reason_for_failure(opencsd));
    }
    if (!goes_on && opencsd->sync_losses == reader->sync_losses) {
        opencsd_tree_end(opencsd->tree);
        report_missed_commits(opencsd);
    }
    etm4_reader_finish(reader, goes_on);
}

static bool feed_byte(struct opencsd *opencsd, uint8_t byte)
{
    bool is_fed = feed(opencsd, &byte, 1);
    if (is_fed && opencsd->needs_etm3_ignore)
        is_fed = feed(opencsd, &(const uint8_t){ETM3_IGNORE_PACKET}, 1);
    if (!is_fed && opencsd->etm3)
        etm3_queue_flush(opencsd->etm3);
    return is_fed;
}

/*
 * For ETMv3 and PTM. Feeds one byte at a time, so that the library's cache of code can be emptied
 * when the thread changes.
 */
static void decode_bytes(struct opencsd *opencsd, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct flow_writer *writer = opencsd->writer;
    for (size_t i = 0; i < size; i++) {
        flow_writer_cursor(writer)->byte = (uint32_t)i;
        if (!feed_byte(opencsd, bytes[i])) {
            flow_writer_add_gap(writer, reason_for_failure(opencsd), 0);
            forget_trace(opencsd);
        }
        if (!opencsd->elements.synced)
            flow_writer_skip(writer, 1);
    }
    if (!goes_on)
        opencsd_tree_end(opencsd->tree);
    if (!goes_on && opencsd->etm3)
        etm3_queue_flush(opencsd->etm3);
}

static void decode(void *state, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct opencsd *opencsd = state;
    opencsd->reads_left = READS_PER_CHUNK;
    opencsd->elements.ranges_left = RANGES_PER_CHUNK;
    if (!opencsd->tree) {
        flow_writer_add_gap(opencsd->writer, GAP_UNSUPPORTED, 0);
        flow_writer_skip(opencsd->writer, size);
    } else if (etm_unit_is_v4(&opencsd->unit)) {
        decode_packets(opencsd, bytes, size, goes_on);
    } else {
        decode_bytes(opencsd, bytes, size, goes_on);
    }
}

/* Only Cortex-A cores run a kernel that patches itself. */
static const struct decoder_type *choose_fallback(const struct unit *unit)
{
    struct etm_unit etm = etm_unit_of(unit);
    return etm4_decoder_takes(&etm) && etm.core_kind == CORE_KIND_A ? &etm4_decoder_type : NULL;
}

const struct decoder_type opencsd_decoder_type = {
    .name = "opencsd",
    .one_per_stream = true,
    .create = create,
    .destroy = destroy,
    .reset = reset,
    .decode = decode,
    .choose_fallback = choose_fallback,
};
