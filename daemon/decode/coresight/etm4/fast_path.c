#include "daemon/decode/coresight/etm4/fast_path.h"

#include "daemon/decode/engine/fast_path.h"

enum {
    FIRST_ATOM_HEADER = 0xc0,
    /* The longest address packet, and the four bytes that are read at once after it. */
    LOOKAHEAD = 9 + 4,
};

/* Reads an address packet that has no core state. Returns its size, or 0 if it is none. */
ALWAYS_INLINE unsigned read_address(const struct etm4_packet_state *packet_state, const uint8_t *at,
                                    struct etm4_address *result)
{
    const struct etm4_address *recent = packet_state->addresses;
    struct etm4_address address = {0};
    uint64_t raw = 0;
    memcpy(&raw, at + 1, sizeof raw);
    raw = GUINT64_FROM_LE(raw);
    unsigned size = 0;
    if (at[0] == 0x95 || at[0] == 0x9a || at[0] == 0x9d) {
        /* Sizes and masks are chosen without branches, as the host could not predict them. */
        bool is_long = at[0] != 0x95;
        bool has_second = raw >> 7 & 1;
        unsigned width = is_long ? (at[0] == 0x9a ? 32 : 64) : 9 + 8 * has_second;
        uint64_t upper =
            is_long ? (raw & ~UINT64_C(0xffff)) | (raw & 0x7f00) << 1 : (raw & 0xff00) << 1;
        uint64_t mask = UINT64_MAX >> (64 - width);
        uint64_t old = is_long && !packet_state->aarch64 ? 0 : recent[0].value;
        address.value = (old & ~mask) | ((upper | (raw & 0x7f) << 2) & mask);
        size = 1 + width / 8;
    } else if (at[0] >= 0x90 && at[0] <= 0x92) {
        address = (struct etm4_address){recent[at[0] & 3].value, recent[at[0] & 3].thumb};
        size = 1;
    } else if (at[0] == 0x96) {
        uint64_t mask = raw & 0x80 ? 0xffff : 0xff;
        address.value = (recent[0].value & ~mask) | (((raw & 0xff00) | (raw & 0x7f) << 1) & mask);
        address.thumb = true;
        size = raw & 0x80 ? 3 : 2;
    }
    *result = address;
    return size;
}

/*
 * Copies field by field, to avoid a store-forwarding stall. A load that is wider than the stores
 * before it must wait for all earlier stores, including those of the flow, to reach the cache.
 */
ALWAYS_INLINE void copy_address(struct etm4_address *to, const struct etm4_address *from)
{
    to->value = from->value;
    to->thumb = from->thumb;
}

ALWAYS_INLINE void remember_address(struct etm4_packet_state *packet_state,
                                    struct etm4_address address)
{
    copy_address(&packet_state->addresses[2], &packet_state->addresses[1]);
    copy_address(&packet_state->addresses[1], &packet_state->addresses[0]);
    copy_address(&packet_state->addresses[0], &address);
}

/* Returns false if the sync is lost. */
ALWAYS_INLINE bool follow_address(struct fast_path *path, struct etm4_interpreter *etm4,
                                  const uint8_t *at, bool returns)
{
    struct follower *follower = &etm4->follower;
    struct etm4_address address = etm4->reader->packet_state.addresses[0];
    if (*at >= FIRST_ATOM_HEADER &&
        fast_path_take_address(path, follower, etm4_code_address(etm4, address), returns))
        return true;
    fast_path_store(path, follower, at);
    follower_settle(follower);
    if (!follower->has_lost_sync)
        etm4_interpreter_take_address(etm4, address);
    fast_path_load(path, follower);
    return !follower->has_lost_sync;
}

/*
 * Returns the atom packets at `at`, up to four, with the first in the low byte. It is branch-free.
 */
ALWAYS_INLINE uint32_t peek_atom_packets(const uint8_t *at, unsigned *count)
{
    uint32_t four = 0;
    memcpy(&four, at, sizeof four);
    four = GUINT32_FROM_LE(four);
    uint64_t others = (~(four & four << 1) & 0x80808080) | UINT64_C(1) << 39;
    *count = (unsigned)__builtin_ctzll(others) / 8;
    return four & (uint32_t)((UINT64_C(1) << 8 * *count) - 1);
}

/*
 * The loop that most trace goes through: an indirect branch's address, then atoms up to the next
 * indirect branch, and so on. It stops at anything that the run cache cannot supply.
 */
static const uint8_t *follow_cached_runs(struct etm4_interpreter *etm4, const uint8_t *at,
                                         const uint8_t *end)
{
    struct run_loop loop;
    if (!run_loop_begin(&loop, &etm4->follower, etm4_atoms))
        return at;
    struct etm4_packet_state *packet_state = &etm4->reader->packet_state;
    end = at + MIN(end - at, run_loop_rounds_left(&loop)); /* a round takes at least a byte */
    while (end - at >= LOOKAHEAD) {
        struct etm4_address address = {0};
        unsigned size = 0;
        /*
         * Branch on the trace byte, which is at hand, and not on the last run, which may be a cache
         * miss.
         */
        if (*at >= FIRST_ATOM_HEADER) {
            if (G_UNLIKELY(!loop.next))
                break;
        } else {
            if (G_UNLIKELY(loop.next))
                break;
            size = read_address(packet_state, at, &address);
            if (G_UNLIKELY(size == 0 ||
                           !run_loop_take_address(&loop, etm4_code_address(etm4, address))))
                break;
        }
        unsigned packets = 0;
        const struct cached_run *run = run_loop_find(&loop, peek_atom_packets(at + size, &packets));
        if (G_UNLIKELY(!run))
            break;
        if (size > 0)
            remember_address(packet_state, address);
        run_loop_append(&loop, run);
        /*
         * The empty asm keeps this a branch, so the host reads on without waiting for the run to
         * load.
         */
        at += size + packets;
        if (G_UNLIKELY(run->packets != packets)) {
            at -= packets - run->packets;
            __asm__ volatile("");
        }
    }
    run_loop_end(&loop);
    return at;
}

ALWAYS_INLINE void decode_with(struct etm4_interpreter *etm4, bool returns)
{
    struct follower *follower = &etm4->follower;
    struct etm4_reader *reader = etm4->reader;
    const uint8_t *at = reader->at;
    const uint8_t *end = reader->end;
    struct fast_path path;
    fast_path_load(&path, follower);
    while (end - at >= LOOKAHEAD) {
        if (!returns && run_loop_may_begin(follower)) {
            fast_path_store(&path, follower, at);
            at = follow_cached_runs(etm4, at, end);
            fast_path_load(&path, follower);
            if (end - at < LOOKAHEAD)
                break;
        } else {
            fast_path_make_room(&path, follower, at);
        }
        if (*at < FIRST_ATOM_HEADER) {
            struct etm4_address address;
            unsigned size = read_address(&reader->packet_state, at, &address);
            if (size == 0)
                break;
            at += size;
            remember_address(&reader->packet_state, address);
            if (!follow_address(&path, etm4, at, returns))
                break;
            if (*at < FIRST_ATOM_HEADER)
                continue;
        }
        uint32_t atoms = etm4_atoms[*at++];
        if (!fast_path_take_decisions(&path, follower, atoms, at, returns))
            break;
    }
    fast_path_store(&path, follower, at);
    reader->at = at;
}

void etm4_fast_path_take_atoms(struct etm4_interpreter *etm4, uint32_t atoms)
{
    struct fast_path path;
    const uint8_t *at = etm4->reader->packet_start;
    fast_path_load(&path, &etm4->follower);
    fast_path_take_decisions(&path, &etm4->follower, atoms, at, etm4->reader->config.return_stack);
    fast_path_store(&path, &etm4->follower, at);
}

void etm4_fast_path_decode(struct etm4_interpreter *etm4)
{
    if (etm4->reader->config.return_stack)
        decode_with(etm4, true);
    else
        decode_with(etm4, false);
}
