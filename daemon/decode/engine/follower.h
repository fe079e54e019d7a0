/*
 * Follows a program through its blocks, as a trace directs, and writes them as flow. It knows no
 * protocol: a front end parses the packets, and tells it what they say. One worker at a time may
 * use it.
 *
 * Trace leaves out what the code tells. What remains is decisions, which are bits that say whether
 * the next branch was taken, and the addresses that indirect branches and exceptions led to. A unit
 * with a return stack also leaves out the addresses that this stack predicts.
 *
 * The functions here take those one at a time, and cope with everything. A front end can instead
 * collect many in a batch (see batch.h), which is followed run by run, with the same result.
 *
 * After it adds a block, the follower puts off working out where that leads. follower_settle() does
 * that work. A front end must call it before any other function here except
 * follower_take_decision(), before it uses the writer itself, and at the end of a chunk.
 */
#pragma once

#include "daemon/decode/engine/flow_writer.h"
#include "daemon/decode/engine/return_stack.h"

struct follower;

/* What the follower needs to know of a trace unit and its front end. */
struct follower_setup {
    unsigned return_stack_size; /* 0 if the unit has none */
    bool waits_are_traced;      /* see struct instruction */
    bool may_omit_addresses;    /* if so, a branch with no target is no sign of damage */
    /*
     * Called when the trace does not fit the code. The follower has added a gap and reset itself,
     * and the front end must skip to the next sync point.
     */
    void (*lose_sync)(struct follower *follower);
    /* Called with each address that execution goes on at, except within a batch. May be NULL. */
    void (*arrive)(struct follower *follower, uint64_t address);
    /* Whether a target in a batch is only a marker, and no address. May be NULL. */
    bool (*is_marker)(struct follower *follower, uint64_t address);
};

/* What is known of the next instruction. */
enum follower_state {
    WHERE_UNKNOWN,
    WHERE_KNOWN,           /* it is at `next` */
    WHERE_AFTER_BLOCK,     /* it follows from the flow's last word; the follower is not settled */
    WHERE_AFTER_BRANCH,    /* after an indirect branch, whose target has yet to come */
    WHERE_AFTER_EXCEPTION, /* `next` is where the handler should return to */
};

/* A front end may read all of this, and may copy it in order to restore it later. */
struct follower {
    struct follower_setup setup;
    struct flow_writer *writer;
    struct flow_cursor *cursor; /* the writer's */

    /*
     * For code that may differ from its image. While this hook is set, it supplies each block at
     * `next`, and the front end must not use batches. It returns NULL after adding a gap.
     */
    const struct block *(*pick_block)(struct follower *follower, const struct mapped_range *range);

    bool has_lost_sync;
    bool has_thread; /* until follower_set_thread(), nothing is followed */
    enum follower_state where;
    struct code_address next;

    bool returns_are_partial;         /* the unit's stack may have entries that ours lacks */
    bool returns_are_paused;          /* no pushes, from a sync point until the next address */
    bool call_is_pending;             /* an indirect call pushes only once its target is known */
    struct code_address after_branch; /* the instruction after the last indirect branch */
    struct return_stack returns;
};

/* Call this again after a loss of sync, even within a chunk. */
void follower_init(struct follower *follower, struct flow_writer *writer,
                   const struct follower_setup *setup);

void follower_settle(struct follower *follower);

/* These take what the trace says. */

void follower_set_thread(struct follower *follower, int32_t tid, struct privilege privilege);

/* For a change of instruction set that the trace tells of only after the address. */
void follower_set_mode(struct follower *follower, enum instruction_set mode);

void follower_take_address(struct follower *follower, struct code_address address);
void follower_take_decision(struct follower *follower, bool taken);

/* The branch at this address was taken, and none before it was. */
void follower_take_branch_at(struct follower *follower, struct code_address source);

/* The instructions before `end` ran, and the trace had nothing to say of any of them. */
void follower_walk_to(struct follower *follower, uint64_t end);

/* An exception has been given to the writer. The address of its handler should come next. */
void follower_enter_handler(struct follower *follower, struct code_address resume);

/* The unit has emptied its return stack, at a sync point or because it has started again. */
void follower_take_sync_point(struct follower *follower);
void follower_empty_returns(struct follower *follower);

/* Only another address can say where execution goes on. */
void follower_forget_address(struct follower *follower);

/* The same, and meanwhile the unit pushes and pops return addresses unseen. */
void follower_lose_track(struct follower *follower);

/* The rest is for a front end that must look at the code to interpret its packets. */

/*
 * Call when the trace shows that something ran. Returns whether `next` holds its address. If not,
 * this adds a gap, unless the flow already ends in one.
 */
bool follower_know_address(struct follower *follower);

/* The block at `next`, which must be known. NULL after a gap. */
const struct block *follower_find_block(struct follower *follower);

/* Adds any plain blocks, and returns the next one that trace reports on. NULL after a gap. */
const struct block *follower_find_branch(struct follower *follower);

/* Adds the block that was just found. */
void follower_add_block(struct follower *follower, const struct block *block, bool taken);

/* Goes on at an address that the trace did not give. `returns` replaces the stack, unless NULL. */
void follower_go_to(struct follower *follower, struct code_address address,
                    const struct return_stack *returns);
