/*
 * A block is a series of instructions in one function that execute one after the other, usually up
 * to a branch. It is scanned once, and then shared by every process that maps its image. It says
 * nothing that is particular to an instruction set.
 *
 * Blocks live as long as their image. Only their atomic fields ever change, so any thread may
 * read them.
 */
#pragma once

#include "daemon/arch/instruction.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct function;
struct run;
struct symbol;

#define BLOCK_MAX_INSTRUCTIONS 255

/* What a block's branch does to the stack, as a rule. */
enum block_effect {
    BLOCK_STAYS,
    BLOCK_PUSHES, /* it is a call, and not one that only reads the program counter */
    BLOCK_POPS,
    BLOCK_LEAVES_STACK, /* it returns from an exception, or to another stack */
};

struct block {
    /*
     * The blocks that follow: [0] if its branch is not taken, and [1] if it is. Each is NULL until
     * a decoder has found it.
     */
    _Atomic(const struct block *) next[2];
    _Atomic(const struct run *) first_run; /* the first longer run that begins with it */
    uint64_t offset;                       /* in the image's file */
    uint16_t size;
    uint16_t instructions;
    uint8_t is_branch; /* 0 or 1, to be used as a mask */
    uint8_t kind;      /* enum block_kind */
    uint8_t last_size;
    bool indirect : 1;

    /* Traits, for which the architecture reads the code around the block. */
    bool conditional : 1;
    bool may_fall_through : 1; /* trace may validly report its end as not taken */
    bool after_syscall : 1;    /* the instruction before the block is a system call */
    bool after_call : 1;       /* a call can return to it */
    bool may_be_return : 1;    /* it ends in a jump of a form that is also used to return */
    bool is_plain_return : 1;  /* it returns to the saved address, not to one just computed */
    bool switches_stack : 1;   /* its indirect branch follows a change to another stack */

    uint32_t variant;                /* tells apart the blocks at one offset: see block_scanner.h */
    uint8_t mode;                    /* enum instruction_set */
    uint8_t target_mode;             /* the same, after a direct branch */
    bool is_undefined;               /* it starts with what no processor can execute */
    bool mixed_sizes;                /* its instructions differ in size, so it has `starts` */
    int64_t target;                  /* of a direct branch, relative to the block's start */
    const struct symbol *symbol;     /* or NULL */
    const struct function *function; /* NULL if its bounds are not known */
    uint32_t number;                 /* of the run that is this block alone: see run.h */
    uint8_t effect;                  /* an enum block_effect */
    _Atomic uint16_t long_runs;      /* how many begin with it: see block_cache.c */
    uint16_t starts[];
};

/* Where instruction `index` starts, from the block's start. */
static inline uint32_t block_instruction_start(const struct block *block, uint32_t index)
{
    return block->mixed_sizes ? block->starts[index] : index * block->last_size;
}

static inline uint64_t block_last_offset(const struct block *block)
{
    return block->offset + block->size - block->last_size;
}
