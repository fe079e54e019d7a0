/*
 * The native decoder's core: follows the program through its blocks, as packets direct.
 * One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/arm/cortex_m.h"
#include "daemon/decode/etm4/reader.h"
#include "daemon/decode/etm4/return_stack.h"
#include "daemon/decode/etm4/run_cache.h"

/* What is known of the next instruction. */
enum follower_state {
    WHERE_UNKNOWN,
    WHERE_KNOWN,           /* it is at `next` */
    WHERE_AFTER_BLOCK,     /* it follows from the writer's last word */
    WHERE_AFTER_BRANCH,    /* an indirect one: an address follows, or the return stack has it */
    WHERE_AFTER_EXCEPTION, /* `next` is its preferred return address */
};

struct site_step {
    const struct patch_site *site;
    uint8_t form;
};

/* The forms of the patch sites up to the trace's next address, as far as they are sure. */
struct site_plan {
    bool is_made;
    const struct site_step *steps; /* the last comes first */
    size_t count;

    /* It ends sooner, after this many atoms, if all routes that fit meet there. Else 0. */
    uint32_t atoms_to_meeting;
    uint64_t meeting;
    bool is_local; /* no call or return lies between the first unsure site and there */
    bool has_skipped;
};

struct follower {
    const struct unit *unit;
    struct flow_writer *writer;
    struct etm4_reader *reader;
    struct run_cache *runs; /* the thread's that decodes this chunk */

    enum follower_state where;
    struct code_address next;
    /* Where to note the block at `next` (or NULL), if it turns out to be mapped like the last. */
    _Atomic(const struct block *) *unlinked;
    const struct image *unlinked_image;
    uint64_t unlinked_bias;

    bool has_core_state;
    bool aarch64;
    bool thumb;
    struct thread_ids ids;

    struct return_stack returns;
    bool returns_are_partial; /* the unit's stack has entries from code that we could not read */
    bool returns_are_paused;  /* from Trace Info until the address that follows it */
    bool call_is_pending;     /* an indirect call pushes only after its target is settled */
    struct code_address pending_return;

    struct cortex_m_nesting nesting;

    bool tries_sites; /* in the kernel it goes by `plan`, and must not take the fast path */
    struct site_plan plan;
    struct return_stack returns_before_skip;
};

/* Forgets all that the trace has said. */
void follower_reset(struct follower *follower, const struct unit *unit, struct etm4_reader *reader);

/* Takes any packet. Speculation must have been resolved. */
void follower_follow(struct follower *follower, const struct etm4_packet *packet);

/* Call before the writer finishes a chunk. */
void follower_settle(struct follower *follower);

static inline bool follower_needs_plan(const struct follower *follower)
{
    return follower->tries_sites && follower->writer->level > 0 && follower->aarch64;
}

/* Whether a plan reaches no further than this packet. */
static inline bool follower_ends_plan(const struct etm4_packet *packet)
{
    return (packet->type == ETM4_TARGET && packet->has_address) || packet->type == ETM4_EXCEPTION ||
           packet->type == ETM4_Q || packet->type == ETM4_TRACE_ON ||
           packet->type == ETM4_DISCARD || packet->type == ETM4_TRANSACTION_FAIL;
}

/* As follower_follow_atom(), where it needs a plan. */
void follower_follow_planned_atom(struct follower *follower, bool taken);

/* Adds a gap, and passes over the trace up to the end of the plan, or its next address. */
void follower_skip_unplanned(struct follower *follower, enum gap_reason reason);

/* The rest is for fast_path.c. */

void follower_follow_atom(struct follower *follower, bool taken);
void follower_follow_address(struct follower *follower, struct etm4_address address);

/* Where the word's block keeps what comes after it. */
static inline _Atomic(const struct block *) *follower_link(flow_word word)
{
    struct block *block = (struct block *)flow_block(word);
    return &block->next[block->is_branch ? word & FLOW_TAKEN : 1];
}

static inline void follower_push_return(struct follower *follower, struct code_address address)
{
    if (follower->reader->config.return_stack && !follower->returns_are_paused)
        return_stack_push(&follower->returns, address);
}

static inline void follower_note_direct_call(struct follower *follower, const struct block *block)
{
    if (block->kind == BLOCK_CALL && !block->indirect) {
        uint64_t end = block->offset + follower->writer->range.bias + block->size;
        follower_push_return(follower, (struct code_address){end, block->mode});
    }
}

static inline struct code_address follower_code_address(const struct follower *follower,
                                                        struct etm4_address address)
{
    if (follower->aarch64)
        return (struct code_address){address.value, ARM_A64};
    return (struct code_address){(uint32_t)address.value, address.thumb ? ARM_T32 : ARM_A32};
}
