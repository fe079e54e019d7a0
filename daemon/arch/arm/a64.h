/* Reads and writes the few A64 opcodes that linking and kernel patching deal in. */
#pragma once

#include "daemon/image/image.h"

#include <string.h>

#define A64_SIZE 4
#define A64_NOP UINT32_C(0xd503201f)
#define A64_B UINT32_C(0x14000000)
#define A64_BL UINT32_C(0x94000000)

/* Where the image keeps the instruction at a link address, or NULL. `offset` may be NULL. */
static inline uint8_t *a64_find(const struct image *image, uint64_t address, uint64_t *offset)
{
    const struct segment *segment = image_segment_at_address(image, address);
    if (!segment || address % A64_SIZE || segment->size - (address - segment->address) < A64_SIZE)
        return NULL;
    if (offset)
        *offset = segment->offset + (address - segment->address);
    return segment->bytes + (address - segment->address);
}

static inline uint32_t a64_load(const uint8_t *code)
{
    uint32_t opcode = 0;
    memcpy(&opcode, code, sizeof opcode);
    return GUINT32_FROM_LE(opcode);
}

static inline void a64_store(uint8_t *code, uint32_t opcode)
{
    opcode = GUINT32_TO_LE(opcode);
    memcpy(code, &opcode, sizeof opcode);
}

/* 0, which is no instruction, if the image has none there. */
static inline uint32_t a64_at(const struct image *image, uint64_t address)
{
    const uint8_t *code = a64_find(image, address, NULL);
    return code ? a64_load(code) : 0;
}

/*
 * The bits in which a direct branch keeps its distance, counted in instructions. For any other
 * opcode, `bits` is 0.
 */
struct a64_field {
    unsigned shift;
    unsigned bits;
};

static inline struct a64_field a64_distance_field(uint32_t opcode)
{
    if ((opcode & 0x7c000000) == A64_B)
        return (struct a64_field){0, 26};
    if ((opcode & 0xff000000) == 0x54000000 || (opcode & 0x7e000000) == 0x34000000)
        return (struct a64_field){5, 19};
    return (opcode & 0x7e000000) == 0x36000000 ? (struct a64_field){5, 14} : (struct a64_field){0};
}

/* The distance to a branch's target, in bytes. The opcode must be a direct branch. */
static inline uint64_t a64_distance(uint32_t opcode)
{
    struct a64_field field = a64_distance_field(opcode);
    uint64_t sign = UINT64_C(1) << field.bits >> 1;
    return (((opcode >> field.shift & (2 * sign - 1)) ^ sign) - sign) * A64_SIZE;
}

/* Returns false, and changes nothing, if the field cannot hold the distance. */
static inline bool a64_set_distance(uint32_t *opcode, struct a64_field field, uint64_t distance)
{
    uint64_t reach = UINT64_C(2) << field.bits;
    if (field.bits == 0 || distance % A64_SIZE || distance + reach >= 2 * reach)
        return false;
    uint32_t mask = ((UINT32_C(1) << field.bits) - 1) << field.shift;
    *opcode = (*opcode & ~mask) | ((uint32_t)(distance / A64_SIZE << field.shift) & mask);
    return true;
}

/* The direct branch with another distance; or 0 if it cannot reach that far. */
static inline uint32_t a64_with_distance(uint32_t opcode, uint64_t distance)
{
    return a64_set_distance(&opcode, a64_distance_field(opcode), distance) ? opcode : 0;
}

/* Whether trace can report it: a branch, ISB, WFE or WFI. */
static inline bool a64_is_traced(uint32_t opcode)
{
    return a64_distance_field(opcode).bits > 0 || (opcode & 0xfe000000) == 0xd6000000 ||
           (opcode & 0xfffff0ff) == 0xd50330df || (opcode & 0xffffffdf) == 0xd503205f;
}
