#include "daemon/decode/etm4/fast_path.h"

#include "daemon/decode/engine/block_scanner.h"
#include "daemon/decode/etm4/run_cache.h"

#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    FIRST_ATOM_HEADER = 0xc0,
    /* The longest address packet, and the four bytes that are read at once after it. */
    LOOKAHEAD = 9 + 4,
    /* Each atom adds a block, and perhaps a change of code. */
    ROOM = 2 * ETM4_MAX_ATOMS + 4 * LOOKAHEAD * RUN_MAX_ATOMS,
};

/* The hot state, which the compiler keeps in registers. */
struct fast_path {
    flow_word *out;
    uint64_t instructions;
    uint64_t branches;
    uint64_t first_offset; /* of the range */
    uint64_t end_offset;
    const struct block *next; /* NULL if it is yet to be found */
};

ALWAYS_INLINE void load_range(struct fast_path *fast_path, const struct mapped_range *range)
{
    fast_path->first_offset = range->start - range->bias;
    fast_path->end_offset = fast_path->first_offset + range->size;
}

ALWAYS_INLINE void load(struct fast_path *fast_path, struct follower *follower)
{
    struct flow_writer *writer = follower->writer;
    if (writer->limit - writer->out < ROOM)
        flow_writer_reserve(writer, ROOM);
    fast_path->out = writer->out;
    fast_path->instructions = writer->counts.instructions;
    fast_path->branches = writer->counts.branches;
    fast_path->next = NULL;
    load_range(fast_path, &writer->range);
    if (follower->where == WHERE_AFTER_BLOCK)
        fast_path->next =
            atomic_load_explicit(follower_link(writer->out[-1]), memory_order_acquire);
}

ALWAYS_INLINE void store(const struct fast_path *fast_path, struct follower *follower,
                         const uint8_t *at)
{
    struct flow_writer *writer = follower->writer;
    writer->out = fast_path->out;
    writer->counts.instructions = fast_path->instructions;
    writer->counts.branches = fast_path->branches;
    writer->byte = (uint32_t)(at - follower->reader->start);
}

ALWAYS_INLINE bool is_in_range(const struct fast_path *fast_path, const struct block *block)
{
    return block->offset >= fast_path->first_offset &&
           block->offset + block->size <= fast_path->end_offset;
}

/* The last block, if it ended in a taken indirect branch whose target is still open. */
ALWAYS_INLINE const struct block *open_branch(const struct fast_path *fast_path,
                                              const struct follower *follower)
{
    if (follower->where != WHERE_AFTER_BLOCK || !(fast_path->out[-1] & FLOW_TAKEN))
        return NULL;
    const struct block *block = flow_block(fast_path->out[-1]);
    return block->indirect ? block : NULL;
}

/* Makes the block at the branch's target the next, if it is known. An atom must follow. */
ALWAYS_INLINE bool branch_to(struct fast_path *fast_path, struct follower *follower,
                             const struct block *branch, struct code_address target, bool returns,
                             bool pops)
{
    struct flow_writer *writer = follower->writer;
    struct code_address after = {branch->offset + writer->range.bias + branch->size, branch->mode};
    const struct mapped_range *range = &writer->range;
    struct known_range *other = NULL;
    if (!mapped_range_holds(range, target.address)) {
        other = flow_writer_find_used_range(writer, target.address);
        if (!other)
            return false;
        range = &other->range;
    }
    const struct block *block = block_cache_find(
        &range->image->blocks, target.address - range->bias,
        block_scanner_natural_variant(target.mode, follower->reader->config.waits_are_traced));
    if (!block || block->kind == BLOCK_PLAIN ||
        !mapped_range_holds(range, target.address + block->size - 1))
        return false;
    if (other) {
        *fast_path->out++ = flow_writer_change_range(writer, other);
        load_range(fast_path, range);
    }
    fast_path->next = block;
    if (pops)
        return_stack_pop(&follower->returns, &target);
    if (returns && branch->kind == BLOCK_CALL)
        follower_push_return(follower, after);
    return true;
}

/* An atom has come where an address would have, so the unit's return stack has the target. */
ALWAYS_INLINE bool take_elided_return(struct fast_path *fast_path, struct follower *follower)
{
    const struct block *branch = open_branch(fast_path, follower);
    struct code_address target;
    return branch && return_stack_peek(&follower->returns, &target) &&
           branch_to(fast_path, follower, branch, target, true, true);
}

/* Follows links from block to block. Returns false if that cost the reader its sync. */
ALWAYS_INLINE bool follow_atoms(struct fast_path *fast_path, struct follower *follower,
                                uint32_t atoms, const uint8_t *at, bool returns)
{
    do {
        unsigned atom = atoms & 1;
        if (G_UNLIKELY(!fast_path->next || !is_in_range(fast_path, fast_path->next)) &&
            !(returns && take_elided_return(fast_path, follower))) {
            if (follower->where == WHERE_UNKNOWN && !follower->writer->flowing)
                return true; /* only an address can say where the code is */
            store(fast_path, follower, at);
            follower_follow_atom(follower, atom);
            load(fast_path, follower);
            if (follower->reader->state != ETM4_IN_SYNC)
                return false;
            continue;
        }
        const struct block *block = fast_path->next;
        unsigned taken = atom & block->is_branch;
        fast_path->next = atomic_load_explicit(&block->next[atom], memory_order_acquire);
        *fast_path->out++ = flow_word_of(block, taken);
        fast_path->instructions += block->instructions;
        fast_path->branches += taken;
        if (returns && taken)
            follower_note_direct_call(follower, block);
    } while ((atoms >>= 1) > 1);
    return true;
}

/* Reads an address packet that has no context. Returns its size, or 0 if it is none. */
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
        /* Sizes and masks are chosen without branches, as they follow no pattern either. */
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

/* Field by field: a load wider than the stores before it waits for all flow to reach the cache. */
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

/* Returns false if the reader has lost its sync. */
ALWAYS_INLINE bool follow_address(struct fast_path *fast_path, struct follower *follower,
                                  const uint8_t *at, bool returns)
{
    struct etm4_address address = follower->reader->packet_state.addresses[0];
    const struct block *branch = *at >= FIRST_ATOM_HEADER ? open_branch(fast_path, follower) : NULL;
    if (branch && !(returns && follower->returns_are_paused) &&
        branch_to(fast_path, follower, branch, follower_code_address(follower, address), returns,
                  false))
        return true;
    store(fast_path, follower, at);
    follower_settle(follower);
    if (follower->reader->state == ETM4_IN_SYNC)
        follower_follow_address(follower, address);
    load(fast_path, follower);
    return follower->reader->state == ETM4_IN_SYNC;
}

/* The next four bytes, as far as they are atom packets. This takes no branch that depends on them.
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

ALWAYS_INLINE uint64_t tag_of(struct run_cache *cache, struct known_range *known)
{
    if (G_UNLIKELY(known->tag == 0))
        known->tag = run_cache_tag(cache, &known->range);
    return (uint64_t)known->tag << 32;
}

/*
 * The loop that most trace goes through, from an indirect branch's address, through its atoms, to
 * the next. It stops before anything that it cannot take whole from the cache.
 */
static const uint8_t *follow_cached_runs(struct follower *follower, struct run_cache *cache,
                                         const uint8_t *at, const uint8_t *end)
{
    struct flow_writer *writer = follower->writer;
    struct known_range *known = writer->located;
    flow_word *out = writer->out;
    const struct block *next = atomic_load_explicit(follower_link(out[-1]), memory_order_acquire);
    if (!next && !(out[-1] & FLOW_TAKEN && flow_block(out[-1])->indirect))
        return at;
    bool waits_are_traced = follower->reader->config.waits_are_traced;
    uint64_t start = next ? run_start(next->offset, next->variant) : 0;
    uint64_t tag = tag_of(cache, known);
    uint64_t instructions = 0;
    uint64_t branches = 0;
    struct etm4_packet_state *packet_state = &follower->reader->packet_state;
    /* No byte of trace adds more words than a run has, so the room bounds the bytes. */
    end = at + MIN(end - at, (writer->limit - out) / (RUN_MAX_ATOMS + 1));
    while (end - at >= LOOKAHEAD) {
        struct known_range *target = known;
        struct etm4_address address = {0};
        unsigned size = 0;
        /* The trace says what comes next long before the last run has come from memory. */
        if (*at >= FIRST_ATOM_HEADER) {
            if (G_UNLIKELY(!next))
                break;
        } else {
            if (G_UNLIKELY(next))
                break;
            size = read_address(packet_state, at, &address);
            struct code_address code = follower_code_address(follower, address);
            if (G_UNLIKELY(size == 0 || !mapped_range_holds(&known->range, code.address))) {
                target = size ? flow_writer_find_used_range(writer, code.address) : NULL;
                if (!target)
                    break;
                tag = tag_of(cache, target);
            }
            start = run_start(code.address - target->range.bias,
                              block_scanner_natural_variant(code.mode, waits_are_traced));
        }
        unsigned packets = 0;
        struct run_key key = {start, tag | peek_atom_packets(at + size, &packets)};
        struct cached_run *run = run_cache_slot(cache, key);
        if (G_UNLIKELY(!run_has_key(run, key))) {
            const struct block *first =
                next ? next
                     : block_cache_find(&target->range.image->blocks, start >> VARIANT_NATURAL_BITS,
                                        start & 15);
            if (!first || first->kind == BLOCK_PLAIN ||
                !run_cache_fill(run, key, first, &target->range))
                break;
        }
        if (size > 0)
            remember_address(packet_state, address);
        if (target != known)
            *out++ = flow_writer_change_range(writer, known = target);
        memcpy(out, run->words, sizeof run->words);
        out += run->count;
        instructions += run->instructions;
        branches += run->branches;
        next = run->next;
        start = run->next_start;
        /* As a branch, this lets the next bytes be read before the run has come from memory. */
        at += size + packets;
        if (G_UNLIKELY(run->packets != packets)) {
            at -= packets - run->packets;
            __asm__ volatile("");
        }
    }
    writer->out = out;
    writer->counts.instructions += instructions;
    writer->counts.branches += branches;
    return at;
}

ALWAYS_INLINE void decode_with(struct follower *follower, bool returns)
{
    struct etm4_reader *reader = follower->reader;
    const uint8_t *at = reader->at;
    const uint8_t *end = reader->end;
    struct fast_path fast_path;
    load(&fast_path, follower);
    while (end - at >= LOOKAHEAD) {
        /* With a return stack, each call must be pushed. */
        if (!returns && follower->where == WHERE_AFTER_BLOCK && follower->writer->range.size > 0) {
            store(&fast_path, follower, at);
            at = follow_cached_runs(follower, follower->runs, at, end);
            load(&fast_path, follower);
            if (end - at < LOOKAHEAD)
                break;
        } else if (G_UNLIKELY(follower->writer->limit - fast_path.out < ROOM)) {
            store(&fast_path, follower, at);
            load(&fast_path, follower);
        }
        if (*at < FIRST_ATOM_HEADER) {
            struct etm4_address address;
            unsigned size = read_address(&reader->packet_state, at, &address);
            if (size == 0)
                break;
            at += size;
            remember_address(&reader->packet_state, address);
            if (!follow_address(&fast_path, follower, at, returns))
                break;
            if (*at < FIRST_ATOM_HEADER)
                continue;
        }
        uint32_t atoms = etm4_atoms[*at++];
        if (!follow_atoms(&fast_path, follower, atoms, at, returns))
            break;
    }
    store(&fast_path, follower, at);
    reader->at = at;
}

void fast_path_take_atoms(struct follower *follower, uint32_t atoms)
{
    struct fast_path fast_path;
    const uint8_t *at = follower->reader->packet_start;
    load(&fast_path, follower);
    follow_atoms(&fast_path, follower, atoms, at, follower->reader->config.return_stack);
    store(&fast_path, follower, at);
}

void fast_path_decode(struct follower *follower)
{
    if (follower->reader->config.return_stack)
        decode_with(follower, true);
    else
        decode_with(follower, false);
}
