/*
 * Nearly all trace is decisions, the targets of indirect branches, and timestamps. A front end
 * sorts a few kilobytes of those into a batch, without looking at any code. The engine then follows
 * the batch run by run. Neither loop has to guess what kind of packet comes next, which is what a
 * processor is worst at.
 */
#pragma once

#include "daemon/decode/engine/follower.h"

enum {
    BATCH_MAX_BYTES = 2048, /* of trace */
    BATCH_MAX_DECISIONS = 24 * BATCH_MAX_BYTES,
    BATCH_SLACK = 64, /* a front end may write this many entries past the end of a list */
};

/* Where the items of one kind are in a batch. */
struct batch_list {
    uint32_t count;
    uint16_t bytes[BATCH_MAX_BYTES + BATCH_SLACK];     /* where in the trace each begins */
    uint16_t decisions[BATCH_MAX_BYTES + BATCH_SLACK]; /* how many come before each */
};

/* A place between two packets. */
struct batch_position {
    uint32_t byte;
    uint32_t decisions;
};

/* Each list is in the order of the trace. */
struct batch {
    const uint8_t *trace;
    uint32_t first_byte; /* where in the chunk that is */
    /* Moves on from the position to the start of the packet that has this decision. */
    void (*find_decision)(const struct batch *batch, struct batch_position *at, uint32_t decision);

    /* A bit for each, set if taken. Bit 0 of the first byte is the oldest. */
    uint8_t decisions[BATCH_MAX_DECISIONS / 8 + BATCH_SLACK];
    uint32_t decision_count;

    /* If the two modes differ, bit 0 of a target is no part of its address, and picks its mode. */
    enum instruction_set modes[2];
    struct batch_list targets;
    uint64_t target_values[BATCH_MAX_BYTES + BATCH_SLACK];

    struct batch_list timestamps;
    uint64_t counters[BATCH_MAX_BYTES + BATCH_SLACK];
    bool timestamps_go_back; /* some counter is less than the one before it */
};

static inline uint64_t batch_target(const struct batch *batch, size_t index)
{
    return batch->target_values[index];
}

static inline struct code_address batch_address_of(const struct batch *batch, uint64_t target)
{
    return (struct code_address){batch->modes[0] == batch->modes[1] ? target
                                                                    : target & ~UINT64_C(1),
                                 batch->modes[target & 1]};
}

/* The reverse. Returns false if no target of this batch can stand for the address. */
static inline bool batch_target_of(const struct batch *batch, struct code_address code,
                                   uint64_t *target)
{
    *target = code.address | (code.mode != batch->modes[0]);
    struct code_address again = batch_address_of(batch, *target);
    return again.address == code.address && again.mode == code.mode;
}

/* How many of each have been followed. */
struct batch_progress {
    uint32_t decisions;
    uint32_t targets;
    uint32_t timestamps;
};
