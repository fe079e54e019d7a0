/* Classifies A64, A32 and T32 instructions. Any thread may call. */
#pragma once

#include "daemon/arch/instruction.h"

#include <stddef.h>

/* In a pointer to code, and in a symbol, bit 0 says that the code is T32. */
#define ARM_THUMB_BIT UINT64_C(1)

/* Returns false if it does not fit in `available`. Only the low two bits of `address` matter. */
bool arm_classify(const uint8_t *code, size_t available, uint64_t address,
                  enum instruction_set mode, struct instruction *instruction);

/* How many of the next instructions a T32 halfword makes conditional: 0 unless it is an IT. */
unsigned arm_it_length(uint32_t opcode);

/* Whether the T32 instruction at `code` is in an IT block. `before` bytes precede it. */
bool arm_is_under_it(const uint8_t *code, size_t before);

/* The size of the SVC that ends at `code`, or 0 if there is none. `before` bytes precede `code`. */
uint8_t arm_syscall_before(const uint8_t *code, size_t before, enum instruction_set mode);
