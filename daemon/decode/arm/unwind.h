/*
 * Turns a sample of a thread's stack into return addresses, by frame pointer. The sample is
 * untrusted: an address counts only if the code has a call before it. Any thread may call.
 */
#pragma once

#include "daemon/arch/arm/instruction.h"
#include "daemon/flow/unwound.h"

/* As StackSample in the interface file. */
struct stack_sample {
    int64_t position;
    int32_t tid;
    enum instruction_set mode;
    GArray *callchain; /* of addresses; NULL if it has registers instead */
    uint64_t pc;
    uint64_t sp;
    uint64_t lr;
    uint64_t fp; /* x29 or r11 */
    uint64_t r7;
    GBytes *stack; /* or NULL */
};

void stack_sample_free(struct stack_sample *sample);

/* The machine must have its sideband up to the sample's position. The caller owns the result. */
struct unwound *arm_unwind(struct machine *machine, const struct stack_sample *sample);
