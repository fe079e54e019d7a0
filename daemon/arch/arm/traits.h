/*
 * Finds a block's traits (see struct block) by reading the code around it: whether it follows a
 * call, whether its branch is a return, and whether it switches stacks. Any thread may call.
 */
#pragma once

#include "daemon/arch/arm/instruction.h"
#include "daemon/machine/space.h"

/* For all of these, the range must have code at the address or just before it. */

/* The size of the call that ends at the address, or 0. Its target is 0 if it is indirect. */
uint8_t arm_call_before_address(const struct mapped_range *range, uint64_t address,
                                enum instruction_set mode, uint64_t *target);

/*
 * Whether a call could return to the address. A function's start does not count, since a call that
 * ends the previous function never returns.
 */
bool arm_is_after_call(const struct mapped_range *range, uint64_t address,
                       enum instruction_set mode);

/* As arm_syscall_before(), for an address. */
uint8_t arm_syscall_before_address(const struct mapped_range *range, uint64_t address,
                                   enum instruction_set mode);

/* Whether the A64 instruction is a RET by any register but the link register. */
bool arm_returns_by_other_register(const struct mapped_range *range, uint64_t address);

/* Whether the function that a T32 block is in has an MSR to PSP or PSP_NS. */
bool arm_sets_process_stack(const struct mapped_range *range, const struct block *block);

/* See struct arch. */
void arm_describe_block(const struct mapped_range *range, struct block *block);
