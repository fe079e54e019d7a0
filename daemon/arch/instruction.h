/* What following trace needs to know of one instruction, whatever its architecture. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define INSTRUCTION_MAX_BYTES 15

/*
 * How bytes of code are to be read. A `mode` anywhere in the daemon is one of these. It is the
 * mode, and not the image, that selects the architecture (see arch_of()), because an image of raw
 * memory has no header to say what it holds.
 */
enum instruction_set {
    ARM_A64,
    ARM_A32,
    ARM_T32,
    INSTRUCTION_SET_COUNT,
};

/* What an instruction does. A block is of the kind of its last one. */
enum block_kind {
    BLOCK_PLAIN,   /* nothing that trace reports */
    BLOCK_BARRIER, /* trace reports it, but it is no branch */
    BLOCK_JUMP,
    BLOCK_CALL,
    BLOCK_RETURN,
    BLOCK_EXCEPTION_RETURN,
};

struct instruction {
    uint8_t size;
    enum block_kind kind;
    bool indirect;
    bool conditional;
    bool is_undefined; /* no processor will ever execute it, as with zeros */
    bool waits;        /* for an interrupt or event, which only some trace units report */
    int64_t target;    /* of a direct branch, relative to this instruction */
    enum instruction_set target_mode;
};
