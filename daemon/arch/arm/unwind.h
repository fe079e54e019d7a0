/*
 * Turns a sample of a thread's stack into return addresses, by frame pointer. The sample is
 * untrusted, so an address counts only if the code has a call before it. That check also picks the
 * layout of a frame record, strips authentication codes, and ends the walk at bad bytes.
 *
 *   Code                        Frame pointer   Caller's is at   Return address is at
 *   A64                         x29             0                +8
 *   Clang A32                   r11             0                +4
 *   GCC A32                     r11             -4               0
 *   GCC A32 with -mapcs-frame   r11             -12              -4
 *   Clang T32                   r7              0                +4
 *
 * GCC's T32 code points r7 at its locals, so there the walk ends early. Any thread may call.
 */
#pragma once

#include "daemon/flow/stack_sample.h"
#include "daemon/flow/unwound.h"

/* Indexes into a sample's `registers`. */
enum {
    ARM_PC,
    ARM_SP,
    ARM_LR,
    ARM_FP, /* x29 or r11 */
    ARM_R7,
};

/* See struct arch. */
struct unwound *arm_unwind(struct machine *machine, const struct stack_sample *sample);
