/*
 * The native decoder's core: follows the program through its blocks, as packets direct.
 * One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/arm/m_profile.h"
#include "daemon/decode/etm4/reader.h"
#include "daemon/decode/etm4/return_stack.h"
#include "daemon/decode/etm4/run_cache.h"

/* What is known of the next instruction. */
enum whereabouts {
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

struct walker {
    const struct unit *unit;
    struct flow_writer *writer;
    struct etm4_reader *reader;
    struct run_cache *runs; /* the thread's that decodes this chunk */

    enum whereabouts where;
    struct code_address next;
    /* Where to note the block at `next` (or NULL), if it turns out to be mapped like the last. */
    _Atomic(const struct block *) *unlinked;
    const struct image *unlinked_image;
    uint64_t unlinked_bias;

    bool has_context;
    bool aarch64;
    bool thumb;
    struct context_ids ids;

    struct return_stack returns;
    bool returns_are_partial; /* the unit's stack has entries from code that we could not read */
    bool returns_are_paused;  /* from Trace Info until the address that follows it */
    bool call_is_pending;     /* an indirect call pushes only after its target is settled */
    struct code_address pending_return;

    struct m_nesting nesting;

    bool heeds_sites; /* in the kernel it goes by `plan`, and must not take the fast path */
    struct site_plan plan;
    struct return_stack returns_before_skip;
};

/* Forgets all that the trace has said. */
void walker_reset(struct walker *walker, const struct unit *unit, struct etm4_reader *reader);

/* Takes any packet. Speculation must have been resolved. */
void walker_follow(struct walker *walker, const struct etm4_packet *packet);

/* Call before the writer finishes a chunk. */
void walker_settle(struct walker *walker);

static inline bool walker_needs_plan(const struct walker *walker)
{
    return walker->heeds_sites && walker->writer->level > 0 && walker->aarch64;
}

/* Whether a plan reaches no further than this packet. */
static inline bool walker_ends_stretch(const struct etm4_packet *packet)
{
    return (packet->type == ETM4_TARGET && packet->has_address) || packet->type == ETM4_EXCEPTION ||
           packet->type == ETM4_Q || packet->type == ETM4_TRACE_ON ||
           packet->type == ETM4_DISCARD || packet->type == ETM4_TRANSACTION_FAIL;
}

/* As walker_follow_atom(), where it needs a plan. */
void walker_follow_planned_atom(struct walker *walker, bool taken);

/* Adds a gap, and passes over the trace up to the end of the plan, or its next address. */
void walker_skip_stretch(struct walker *walker, enum gap_reason reason);

/* The rest is for fast_path.c. */

void walker_follow_atom(struct walker *walker, bool taken);
void walker_follow_address(struct walker *walker, struct etm4_address address);

/* Where the word's block keeps what comes after it. */
static inline _Atomic(const struct block *) *walker_link(flow_word word)
{
    struct block *block = (struct block *)flow_block(word);
    return &block->next[block->is_branch ? word & FLOW_TAKEN : 1];
}

static inline void walker_push_return(struct walker *walker, struct code_address address)
{
    if (walker->reader->config.return_stack && !walker->returns_are_paused)
        return_stack_push(&walker->returns, address);
}

static inline void walker_note_direct_call(struct walker *walker, const struct block *block)
{
    if (block->kind == BLOCK_CALL && !block->indirect) {
        uint64_t end = block->offset + walker->writer->range.bias + block->size;
        walker_push_return(walker, (struct code_address){end, block->mode});
    }
}

static inline struct code_address walker_code_address(const struct walker *walker,
                                                      struct etm4_address address)
{
    if (walker->aarch64)
        return (struct code_address){address.value, ARM_A64};
    return (struct code_address){(uint32_t)address.value, address.thumb ? ARM_T32 : ARM_A32};
}
