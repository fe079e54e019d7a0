/*
 * Finds blocks of Arm code, decoding each at most once. Any thread may call.
 * The range must hold the address and have code. The result is NULL if no instruction fits, or
 * if the range's budget has no room for another block.
 */
#pragma once

#include "daemon/decode/arm/instruction.h"
#include "daemon/machine/space.h"

/* The variant of a block that runs to the next instruction that trace reports. */
static inline uint32_t arm_natural_variant(enum arm_mode mode, bool waits_are_traced)
{
    return (uint32_t)mode | (uint32_t)waits_are_traced << 2;
}

/* That block. It is a plain one if it had to stop sooner. */
const struct block *arm_natural_block(const struct mapped_range *range, uint64_t address,
                                      enum arm_mode mode, bool waits_are_traced);

enum arm_ending {
    ARM_ENDS_PLAIN,
    ARM_ENDS_IN_BARRIER,
    ARM_ENDS_IN_BRANCH,
};

/*
 * The block from `address` to `end`, whatever is between, whose last instruction is taken to be
 * as `ending` says. If that is too much for one block, a plain one with which it starts.
 */
const struct block *arm_exact_block(const struct mapped_range *range, uint64_t address,
                                    uint64_t end, enum arm_mode mode, enum arm_ending ending);

/*
 * The natural A64 block, cut short before any patch site. If one is at the address itself, sets
 * *site and gives NULL.
 */
const struct block *arm_block_before_site(const struct mapped_range *range, uint64_t address,
                                          bool waits_are_traced, const struct patch_site **site);

/* The site's one instruction, in one of its forms. NULL for SITE_FORM_UNKNOWN. */
const struct block *arm_site_block(const struct mapped_range *range, const struct patch_site *site,
                                   unsigned form, bool waits_are_traced);

/* Whose stack an M-profile exception returns to. */
enum arm_task {
    ARM_TASK_BY_CODE, /* another's if the handler sets the process stack pointer */
    ARM_SAME_TASK,
    ARM_ANOTHER_TASK,
};

/* The block again, with its indirect branch as the return from an M-profile exception. */
const struct block *arm_exception_return_block(const struct mapped_range *range,
                                               const struct block *block, enum arm_task task);

/* Some cores report a branch to the next instruction as not taken, and data can hide an IT. */
static inline bool arm_may_fall_through(const struct block *block)
{
    return !block->is_branch || block->conditional || block->mode == ARM_T32 ||
           (!block->indirect && block->target == block->size);
}
