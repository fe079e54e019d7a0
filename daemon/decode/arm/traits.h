/* What the code around an instruction says of how it uses the stack. Any thread may call. */
#pragma once

#include "daemon/decode/arm/instruction.h"
#include "daemon/flow/flow.h"

/* For all of these the range must have code at the address, or just before it. */

/* The size of the call that ends at the address, or 0. Its target is 0 if it is indirect. */
uint8_t arm_call_before_address(const struct mapped_range *range, uint64_t address,
                                enum arm_mode mode, uint64_t *target);

/* Whether a call could return there. One that ends a function never does. */
bool arm_is_after_call(const struct mapped_range *range, uint64_t address, enum arm_mode mode);

/* As arm_syscall_before(), for an address. */
uint8_t arm_syscall_before_address(const struct mapped_range *range, uint64_t address,
                                   enum arm_mode mode);

/* Whether the A64 instruction is a RET by any register but the link register. */
bool arm_returns_by_other_register(const struct mapped_range *range, uint64_t address);

/*
 * Whether an indirect jump is one of the ways in which code spells a return; or whether a return
 * takes its address as it finds it, and not from the code just before.
 */
bool arm_jump_may_return(const struct mapped_range *range, uint64_t address, enum arm_mode mode);

/*
 * Whether the code that leads straight to the indirect branch sets the stack pointer to something
 * that does not come from this stack. `known_start` is that of an instruction not after it.
 */
bool arm_switches_stack(const struct mapped_range *range, uint64_t known_start, uint64_t address,
                        enum arm_mode mode);
