/*
 * Gives items numbers, which are half the size of pointers, and finds an item by its number. No
 * item has the number 0. One thread at a time may add or remove, which the owner sees to. Any
 * thread that has been given a number may look it up without a lock.
 */
#pragma once

#include <stdint.h>

enum {
    NUMBERING_FIRST_BITS = 6,
    NUMBERING_SEGMENTS = 32 - NUMBERING_FIRST_BITS,
};

union numbered {
    const void *item;
    uint32_t next_free;
};

/* Empty when zeroed. Each segment is twice the size of the one before, so nothing ever moves. */
struct numbering {
    union numbered *segments[NUMBERING_SEGMENTS];
    uint32_t highest; /* that has been given out */
    uint32_t first_free;
};

void numbering_clear(struct numbering *numbering);

/* There may be fewer than 2^31 items. */
uint32_t numbering_add(struct numbering *numbering, const void *item);

/* The number may then be given to another item. */
void numbering_remove(struct numbering *numbering, uint32_t number);

static inline union numbered *numbering_entry(const struct numbering *numbering, uint32_t number)
{
    uint32_t index = number + (1 << NUMBERING_FIRST_BITS);
    unsigned top_bit = 31 - (unsigned)__builtin_clz(index);
    return &numbering->segments[top_bit - NUMBERING_FIRST_BITS][index - (1U << top_bit)];
}

static inline const void *numbering_get(const struct numbering *numbering, uint32_t number)
{
    return numbering_entry(numbering, number)->item;
}
