/*
 * A run is a few blocks of one function that ran one after the other. Only its last block can end
 * in a call, a return or an indirect branch, so a whole run is in one calling context. Decoding and
 * replay work run by run, and look at the blocks only for a sample or a query.
 *
 * Every block is also a run by itself. A run never changes, and lives as long as its image. Each
 * has a number that no other run has while it lives.
 */
#pragma once

#include "daemon/base/numbering.h"
#include "daemon/image/block.h"

#include <stddef.h>

enum {
    RUN_MAX_BLOCKS = 16,
    RUN_MAX_INSTRUCTIONS = BLOCK_MAX_INSTRUCTIONS,
    RUN_NUMBER_BITS = 25,
};

struct run {
    uint8_t ends[RUN_MAX_BLOCKS]; /* how many instructions have run by the end of each block */
    uint64_t offset;              /* of its first block */
    int32_t last;                 /* where its last instruction is, from there */
    uint32_t number;
    /* Bit i is set if block i's branch was taken. The last block's may go either way. */
    uint16_t taken;
    uint8_t count;
    uint8_t reported; /* how many blocks trace reports on: all but a plain one at the end */
    uint8_t branches; /* how many bits of `taken` are set */
    const struct block *blocks[]; /* and after them, see run_branches() */
};

/* A taken branch within a run. Both ends are relative to the run's offset. */
struct run_branch {
    int32_t from;
    int32_t to;
};

/* The same as the blocks say. Samples want so many of these that reading the blocks is too slow. */
static inline const struct run_branch *run_branches(const struct run *run)
{
    return (const struct run_branch *)(run->blocks + run->count);
}

/* The runs of all images. Only block_cache.c changes it. */
extern struct numbering run_numbers;

/*
 * How many branches each run takes, by its number and by whether it takes its last. The runs
 * themselves are too far apart to be read for every word of a flow. Unused pages cost nothing.
 */
extern uint8_t run_taken_branches[2 << RUN_NUMBER_BITS];

/* This grows before any number is used again, so that a cache of numbers can tell it is stale. */
extern _Atomic uint64_t run_numbers_freed;

static inline const struct run *run_numbered(uint32_t number)
{
    return numbering_get(&run_numbers, number);
}

/* A block lies just after the run that is that block alone, so neither of these reads memory. */
static inline const struct run *run_of_block(const struct block *block)
{
    return (const struct run *)((const char *)block - offsetof(struct run, blocks[1]));
}

static inline const struct block *run_only_block(const struct run *run)
{
    return (const struct block *)&run->blocks[1];
}

static inline const struct block *run_last_block(const struct run *run)
{
    return run->blocks[run->count - 1];
}

static inline uint32_t run_instructions(const struct run *run)
{
    return run->ends[run->count - 1];
}
