/*
 * The pieces of a decoder's hot loops. A front end builds its loops from these and its own packet
 * parsing. They are all inlined, so that the state stays in registers and nothing is called.
 *
 * There are two loops. `struct fast_path` follows the links between blocks, one for each decision,
 * and hands what it cannot do to the follower. `struct run_loop` takes whole runs from the run
 * cache, and stops at anything else. Both spend one decision on every block that is not plain.
 *
 * Decisions are packed into a word: the oldest is bit 0, set if taken, and a set bit above the
 * newest marks the end. `at` is the front end's place in the chunk. `returns` says whether the unit
 * has a return stack, and should be a constant.
 */
#pragma once

#include "daemon/decode/engine/follower.h"

#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    /*
     * The flow words to keep free: enough for any word of decisions, and for the run loop to start.
     */
    FAST_PATH_ROOM = 620
};

/*
 * A local copy of the flow cursor. Store it before any use of the follower or the writer, and load
 * it again afterwards.
 */
struct fast_path {
    flow_word *out;
    uint64_t instructions;
    uint64_t branches;
    uint64_t first_offset; /* the cursor's range, as offsets in its file */
    uint64_t end_offset;
    const struct block *next; /* NULL if it is yet to be found */
};

ALWAYS_INLINE void fast_path_load_range(struct fast_path *path, const struct mapped_range *range)
{
    path->first_offset = range->start - range->bias;
    path->end_offset = path->first_offset + range->size;
}

/* Copies the cursor into the path, after making FAST_PATH_ROOM in the flow. */
ALWAYS_INLINE void fast_path_load(struct fast_path *path, struct follower *follower)
{
    struct flow_cursor *cursor = follower->cursor;
    if (cursor->limit - cursor->out < FAST_PATH_ROOM)
        flow_writer_reserve(follower->writer, FAST_PATH_ROOM);
    path->out = cursor->out;
    path->instructions = cursor->counts.instructions;
    path->branches = cursor->counts.branches;
    path->next = NULL;
    fast_path_load_range(path, &cursor->range);
    if (follower->where == WHERE_AFTER_BLOCK)
        path->next = atomic_load_explicit(follower_link(cursor->out[-1]), memory_order_acquire);
}

ALWAYS_INLINE void fast_path_store(const struct fast_path *path, struct follower *follower,
                                   const uint8_t *at)
{
    struct flow_cursor *cursor = follower->cursor;
    cursor->out = path->out;
    cursor->counts.instructions = path->instructions;
    cursor->counts.branches = path->branches;
    cursor->byte = (uint32_t)(at - follower->chunk);
}

/* Call this, or fast_path_load(), before each address and the word of decisions after it. */
ALWAYS_INLINE void fast_path_make_room(struct fast_path *path, struct follower *follower,
                                       const uint8_t *at)
{
    if (G_UNLIKELY(follower->cursor->limit - path->out < FAST_PATH_ROOM)) {
        fast_path_store(path, follower, at);
        fast_path_load(path, follower);
    }
}

ALWAYS_INLINE bool fast_path_holds(const struct fast_path *path, const struct block *block)
{
    return block->offset >= path->first_offset && block->offset + block->size <= path->end_offset;
}

/*
 * The last block, if it ended in a taken indirect branch whose target has not come yet; else NULL.
 */
ALWAYS_INLINE const struct block *fast_path_open_branch(const struct fast_path *path,
                                                        const struct follower *follower)
{
    if (follower->where != WHERE_AFTER_BLOCK || !(path->out[-1] & FLOW_TAKEN))
        return NULL;
    const struct block *block = flow_block(path->out[-1]);
    return block->indirect ? block : NULL;
}

/*
 * Sets path->next to the block at the branch's target. Returns false if that is not cached. `pops`
 * says that the target came from the return stack.
 */
ALWAYS_INLINE bool fast_path_branch_to(struct fast_path *path, struct follower *follower,
                                       const struct block *branch, struct code_address target,
                                       bool returns, bool pops)
{
    struct flow_cursor *cursor = follower->cursor;
    struct code_address after = {branch->offset + cursor->range.bias + branch->size, branch->mode};
    const struct mapped_range *range = &cursor->range;
    struct known_range *other = NULL;
    if (!mapped_range_holds(range, target.address)) {
        other = flow_cursor_find_used_range(cursor, target.address);
        if (!other)
            return false;
        range = &other->range;
    }
    const struct block *block = block_cache_find(
        &range->image->blocks, target.address - range->bias,
        block_scanner_natural_variant(target.mode, follower->setup.waits_are_traced));
    if (!block || block->kind == BLOCK_PLAIN ||
        !mapped_range_holds(range, target.address + block->size - 1))
        return false;
    if (other) {
        *path->out++ = flow_cursor_enter_range(cursor, other);
        fast_path_load_range(path, range);
    }
    path->next = block;
    if (pops)
        return_stack_pop(&follower->returns, &target);
    if (returns && branch->kind == BLOCK_CALL)
        follower_push_return(follower, after);
    return true;
}

/*
 * Takes the target of the last branch, which decisions must follow at once. Returns false, and
 * changes nothing, if the follower must take it instead.
 */
ALWAYS_INLINE bool fast_path_take_address(struct fast_path *path, struct follower *follower,
                                          struct code_address target, bool returns)
{
    const struct block *branch = fast_path_open_branch(path, follower);
    return branch && !(returns && follower->returns_are_paused) &&
           fast_path_branch_to(path, follower, branch, target, returns, false);
}

/* A decision has come where an address would have, so the unit's return stack has the target. */
ALWAYS_INLINE bool fast_path_take_elided_return(struct fast_path *path, struct follower *follower)
{
    const struct block *branch = fast_path_open_branch(path, follower);
    struct code_address target;
    return branch && return_stack_peek(&follower->returns, 0, &target) &&
           fast_path_branch_to(path, follower, branch, target, true, true);
}

/* Takes a word with at least one decision. Returns false if the follower has lost its sync. */
ALWAYS_INLINE bool fast_path_take_decisions(struct fast_path *path, struct follower *follower,
                                            uint32_t decisions, const uint8_t *at, bool returns)
{
    do {
        unsigned decision = decisions & 1;
        if (G_UNLIKELY(!path->next || !fast_path_holds(path, path->next)) &&
            !(returns && fast_path_take_elided_return(path, follower))) {
            if (follower->where == WHERE_UNKNOWN && !flow_writer_is_flowing(follower->writer))
                return true; /* only an address can say where the code is */
            fast_path_store(path, follower, at);
            follower_take_decision(follower, decision);
            fast_path_load(path, follower);
            if (follower->has_lost_sync)
                return false;
            continue;
        }
        const struct block *block = path->next;
        unsigned taken = decision & block->is_branch;
        path->next = atomic_load_explicit(&block->next[decision], memory_order_acquire);
        *path->out++ = flow_word_of(block, taken);
        path->instructions += block->instructions;
        path->branches += taken;
        if (returns && taken)
            follower_note_direct_call(follower, block);
    } while ((decisions >>= 1) > 1);
    return true;
}

/*
 * A run loop works in rounds of three steps. run_loop_take_address() takes the target address, if
 * the last run ended in an indirect branch. run_loop_find() looks up the next run, and
 * run_loop_append() adds it to the flow. The loop may end after any step. Runs do not list their
 * calls, so this is not for a unit with a return stack.
 */
struct run_loop {
    struct flow_cursor *cursor;
    struct run_cache *cache;
    const uint32_t *decisions; /* the protocol's table: see run_cache.h */
    bool waits_are_traced;
    flow_word *out;
    uint64_t instructions;
    uint64_t branches;
    struct known_range *range;  /* of the last run */
    struct known_range *target; /* of the next */
    const struct block *next;   /* NULL if run_loop_take_address() must give the next address */
    uint64_t start;             /* these two are for the next run's key */
    uint64_t tag;
};

ALWAYS_INLINE bool run_loop_may_begin(const struct follower *follower)
{
    return follower->where == WHERE_AFTER_BLOCK && follower->cursor->range.size > 0;
}

ALWAYS_INLINE void run_loop_set_target(struct run_loop *loop, struct known_range *target)
{
    if (G_UNLIKELY(target->tag == 0))
        target->tag = run_cache_tag(loop->cache, &target->range, loop->decisions);
    loop->target = target;
    loop->tag = (uint64_t)target->tag << 32;
}

/* Returns false if the follower must first find the next block. Then do not call run_loop_end(). */
ALWAYS_INLINE bool run_loop_begin(struct run_loop *loop, struct follower *follower,
                                  const uint32_t decisions[256])
{
    struct flow_cursor *cursor = follower->cursor;
    flow_word last = cursor->out[-1];
    const struct block *next = atomic_load_explicit(follower_link(last), memory_order_acquire);
    if (!next && !(last & FLOW_TAKEN && flow_block(last)->indirect))
        return false;
    *loop = (struct run_loop){
        .cursor = cursor,
        .cache = follower->runs,
        .decisions = decisions,
        .waits_are_traced = follower->setup.waits_are_traced,
        .out = cursor->out,
        .range = cursor->located,
        .next = next,
        .start = next ? run_start(next->offset, next->variant) : 0,
    };
    run_loop_set_target(loop, loop->range);
    return true;
}

/* How many more rounds the flow has room for. */
ALWAYS_INLINE ptrdiff_t run_loop_rounds_left(const struct run_loop *loop)
{
    return (loop->cursor->limit - loop->out) / (RUN_MAX_BLOCKS + 1);
}

/* Returns false if this flow has had no block in the address's range. */
ALWAYS_INLINE bool run_loop_take_address(struct run_loop *loop, struct code_address code)
{
    if (G_UNLIKELY(!mapped_range_holds(&loop->target->range, code.address))) {
        struct known_range *target = flow_cursor_find_used_range(loop->cursor, code.address);
        if (!target)
            return false;
        run_loop_set_target(loop, target);
    }
    loop->start = run_start(code.address - loop->target->range.bias,
                            block_scanner_natural_variant(code.mode, loop->waits_are_traced));
    return true;
}

/*
 * The run for as many of the packets as one run can cover, or NULL. The first is in the low byte.
 */
ALWAYS_INLINE const struct cached_run *run_loop_find(const struct run_loop *loop, uint32_t packets)
{
    struct run_key key = {loop->start, loop->tag | packets};
    struct cached_run *run = run_cache_slot(loop->cache, key);
    if (G_LIKELY(run_has_key(run, key)))
        return run;
    const struct mapped_range *range = &loop->target->range;
    const struct block *first = loop->next;
    if (!first)
        first = block_cache_find(&range->image->blocks, key.start >> VARIANT_NATURAL_BITS,
                                 key.start & ((1 << VARIANT_NATURAL_BITS) - 1));
    bool is_filled = first && first->kind != BLOCK_PLAIN &&
                     run_cache_fill(run, key, first, range, loop->decisions);
    return is_filled ? run : NULL;
}

ALWAYS_INLINE void run_loop_append(struct run_loop *loop, const struct cached_run *run)
{
    if (loop->target != loop->range)
        *loop->out++ = flow_cursor_enter_range(loop->cursor, loop->range = loop->target);
    memcpy(loop->out, run->words, sizeof run->words);
    loop->out += run->count;
    loop->instructions += run->instructions;
    loop->branches += run->branches;
    loop->next = run->next;
    loop->start = run->next_start;
}

ALWAYS_INLINE void run_loop_end(const struct run_loop *loop)
{
    loop->cursor->out = loop->out;
    loop->cursor->counts.instructions += loop->instructions;
    loop->cursor->counts.branches += loop->branches;
}
