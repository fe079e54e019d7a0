#include "daemon/arch/arm/trampoline.h"

#include "daemon/arch/arm/a64.h"

enum {
    REGISTERS = 32,
    MAX_EXIT_INSTRUCTIONS = 24,
    MAX_TRAMPOLINE_BYTES = 3 * (64 << 10), /* three pages of the largest size */
    /* The trampoline's code is shorter than this, without padding, and no other code is as near. */
    REACH = 16 << 10,
    SCAN_BYTES = 256,
};

struct constant {
    uint64_t value;
    bool is_added_to;
};

static void follow_instruction(uint32_t opcode, struct constant *registers)
{
    struct constant *target = &registers[opcode % REGISTERS];
    unsigned shift = 16 * (opcode >> 21 & 3);
    uint64_t part = (uint64_t)(opcode >> 5 & 0xffff) << shift;
    if ((opcode & 0xff800000) == 0x92800000) /* MOVN */
        *target = (struct constant){~part, false};
    else if ((opcode & 0xff800000) == 0xd2800000) /* MOVZ */
        *target = (struct constant){part, false};
    else if ((opcode & 0xff800000) == 0xf2800000) /* MOVK */
        target->value = (target->value & ~(UINT64_C(0xffff) << shift)) | part;
    else if (opcode >> 24 == 0x8b || opcode >> 24 == 0x91) /* ADD */
        target->is_added_to = true;
}

/* The constant that the straight code branches to, or 0. */
static struct constant follow_to_branch(const uint8_t *code, uint64_t size)
{
    struct constant registers[REGISTERS] = {0};
    for (uint64_t i = 0; i < MIN(size / A64_SIZE, MAX_EXIT_INSTRUCTIONS); i++) {
        uint32_t opcode = a64_load(code + i * A64_SIZE);
        if ((opcode & 0xfffffc1f) == 0xd61f0000) /* BR */
            return registers[opcode >> 5 & (REGISTERS - 1)];
        follow_instruction(opcode, registers);
    }
    return (struct constant){0};
}

static bool writes_far_el1(uint32_t opcode)
{
    return (opcode & 0xffffffe0) == 0xd5186000; /* MSR */
}

/* Skips code that has no such instruction. The compiler vectorises the inner loop. */
static uint64_t skip_towards_write(const struct segment *segment, uint64_t at)
{
    for (; segment->size - at >= SCAN_BYTES + A64_SIZE; at += SCAN_BYTES) {
        const uint8_t *code = segment->bytes + at;
        unsigned count = 0;
        for (size_t i = 0; i < SCAN_BYTES; i += A64_SIZE)
            count += writes_far_el1(a64_load(code + i));
        if (count > 0)
            break;
    }
    return at;
}

/*
 * Finds the kernel's way back to user mode, which saves a register in FAR_EL1 and then branches to
 * the trampoline's exit. Newer kernels load the exit's address. Older ones load the trampoline's
 * start, and add to it.
 */
static struct constant find_way_out(const struct image *image)
{
    for (guint i = 0; i < image->segments->len; i++) {
        const struct segment *segment = &g_array_index(image->segments, struct segment, i);
        for (uint64_t at = 0; at + A64_SIZE <= segment->size; at += A64_SIZE) {
            if (at % SCAN_BYTES == 0)
                at = skip_towards_write(segment, at);
            if (!writes_far_el1(a64_load(segment->bytes + at)))
                continue;
            struct constant target = follow_to_branch(segment->bytes + at, segment->size - at);
            if (target.value >> 52 == 0xfff && target.value < UINT64_MAX - MAX_TRAMPOLINE_BYTES)
                return target;
        }
    }
    return (struct constant){0};
}

struct trampoline trampoline_find(const struct image *image,
                                  const struct trampoline_symbols *symbols)
{
    struct constant target = find_way_out(image);
    struct trampoline trampoline = {.size = symbols->end - symbols->start};
    bool knows_start = target.value == 0 || target.is_added_to;
    trampoline.has_code = symbols->start != 0 && trampoline.size - 1 < MAX_TRAMPOLINE_BYTES &&
                          a64_find(image, symbols->start, &trampoline.offset) &&
                          (knows_start || symbols->exit - symbols->start < trampoline.size);
    if (!trampoline.has_code)
        return (struct trampoline){.alias = target.value ? target.value - REACH : 0,
                                   .size = UINT64_C(2) * REACH};
    trampoline.alias = target.value - (knows_start ? 0 : symbols->exit - symbols->start);
    return trampoline;
}
