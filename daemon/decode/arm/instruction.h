/* What trace decoding needs to know of an A64, A32 or T32 instruction. Any thread may call. */
#pragma once

#include "daemon/image/block.h"

#include <stddef.h>

enum arm_mode {
    ARM_A64,
    ARM_A32,
    ARM_T32,
};

struct arm_instruction {
    uint8_t size;
    enum block_kind kind;
    bool indirect;
    bool conditional;
    bool is_undefined; /* for good, as zeros are */
    bool waits;        /* WFI and its kin, which only some trace units report */
    uint8_t it_length; /* how many of the next instructions it makes conditional */
    int32_t target;    /* of a direct branch, from this instruction */
    enum arm_mode target_mode;
};

/* Returns false if it does not fit in `available`. Only the low two bits of `address` matter. */
bool arm_decode(const uint8_t *code, size_t available, uint64_t address, enum arm_mode mode,
                struct arm_instruction *instruction);

/* Whether an IT in the `before` bytes makes the T32 instruction at `code` conditional. */
bool arm_is_under_it(const uint8_t *code, size_t before);

/* The size of the SVC that ends at `code`, or 0 if there is none in the `before` bytes. */
uint8_t arm_syscall_before(const uint8_t *code, size_t before, enum arm_mode mode);
