/*
 * How long each run took, for the profile. As for samples, the instructions between two timestamps
 * are taken to be evenly spread over the time between them. The durations are differences of the
 * times at which runs end, so rounding never adds up.
 */
#pragma once

#include "daemon/flow/flow.h"

enum {
    DURATIONS_MAX_WORDS = 512
};

/* A place in an execution, between two words. */
struct duration_cursor {
    const struct flow_stamp *stamp; /* the last before it */
    uint32_t word;
    uint32_t instructions; /* as in a stamp */
};

/* What some words add up to. */
struct duration_sums {
    uint64_t nanoseconds;
    uint32_t instructions;
    const struct flow_stamp *stamp; /* one that is no later than their end, and often the last */
};

/*
 * Gives each of the `count` words from the cursor on what its cell's counts go up by: its
 * nanoseconds in the upper half, and 1 in the lower. An event takes time if it has timestamps on
 * both sides. The upper halves are valid only if their sum fits there.
 */
struct duration_sums durations_find(struct duration_cursor cursor, const flow_word *words,
                                    uint32_t count, uint64_t *increments);

/* The nanoseconds of the first few instructions of the word at the cursor. */
uint64_t durations_of_part(struct duration_cursor cursor, uint32_t instructions);

static inline uint64_t durations_increment(uint64_t nanoseconds)
{
    return nanoseconds << 32 | 1;
}
