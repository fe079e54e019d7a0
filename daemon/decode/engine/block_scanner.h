/*
 * Finds blocks, scanning the code of each only once. Any thread may call.
 *
 * Decoders do not all end a block at the same place, so an image can have several blocks at one
 * offset. A block's variant says how it was made: its mode, and then why it ends where it does. A
 * natural block ends where the code says, and an exact block where a decoder says.
 *
 * For all of these the range must hold the address, and have code. The result is NULL if no
 * instruction fits, or if the range's budget has no room for another block.
 */
#pragma once

#include "daemon/machine/space.h"

enum {
    VARIANT_MODE_BITS = 3,
    VARIANT_NATURAL_BITS = VARIANT_MODE_BITS + 1, /* a natural variant uses only these */
    VARIANT_ENDING_BITS = 2,
};

enum block_ending {
    BLOCK_ENDS_PLAIN,
    BLOCK_ENDS_IN_BARRIER,
    BLOCK_ENDS_IN_BRANCH,
    BLOCK_ENDS_AS_DECODER_SAYS, /* only for block_scanner_own_variant() */
};

static inline uint32_t block_scanner_natural_variant(enum instruction_set mode,
                                                     bool waits_are_traced)
{
    return (uint32_t)mode | (uint32_t)waits_are_traced << VARIANT_MODE_BITS;
}

/*
 * The block up to and including the next instruction that trace reports. If it has to stop sooner,
 * as at the end of a function, it is BLOCK_PLAIN.
 */
const struct block *block_scanner_natural(const struct mapped_range *range, uint64_t address,
                                          enum instruction_set mode, bool waits_are_traced);

/*
 * The block from `address` to `end`, even across branches. Its last instruction is taken to be as
 * `ending` says. If that is too much for one block, the result is a plain block of its first part.
 */
const struct block *block_scanner_exact(const struct mapped_range *range, uint64_t address,
                                        uint64_t end, enum instruction_set mode,
                                        enum block_ending ending);

/* The rest is for a decoder that knows better than the image what some code did. */

/* A variant for a block that a decoder makes itself. `detail` tells such blocks apart. */
static inline uint32_t block_scanner_own_variant(enum instruction_set mode, bool waits_are_traced,
                                                 uint32_t detail)
{
    return block_scanner_natural_variant(mode, waits_are_traced) |
           (detail << VARIANT_ENDING_BITS | BLOCK_ENDS_AS_DECODER_SAYS) << VARIANT_NATURAL_BITS;
}

/* A block that is being made. It starts zeroed, but for the first two fields. */
struct block_scan {
    uint64_t offset;
    enum instruction_set mode;
    uint32_t size;
    uint32_t count;
    bool mixed_sizes;
    bool is_patched;                 /* `last` is not what the image has there */
    bool switches_stack;             /* forces the block's trait of this name */
    const struct function *function; /* NULL if it is not known, or has not been looked for */
    struct instruction last;
    uint16_t starts[BLOCK_MAX_INSTRUCTIONS];
};

/* Reads up to `size` bytes of one function, whatever branches they have. */
void block_scanner_read(struct block_scan *scan, const struct mapped_range *range, size_t size);

/* Adds the block to the range's image. The scan must have an instruction. */
const struct block *block_scanner_add(const struct mapped_range *range,
                                      const struct block_scan *scan, uint32_t variant,
                                      enum block_kind kind);
