#include "daemon/arch/arm/resolvers.h"

#include "daemon/arch/arm/a64.h"
#include "daemon/arch/arm/instruction.h"

enum {
    MAX_RESOLVER_BYTES = 4096,
    REGISTERS = 32,
};

struct scan {
    const struct image *image;
    const struct symbol *resolver;
    uint64_t end;
    uint64_t values[REGISTERS]; /* each is a constant or, in A64, a page plus one; 0 if unknown */
    GArray *addresses;
};

/* Little-endian; 0 where the image has no code. */
static uint32_t number_at(const struct image *image, uint64_t address, size_t size)
{
    const struct segment *segment = image_segment_at_address(image, address);
    uint32_t number = 0;
    if (segment && segment->size - (address - segment->address) >= size)
        memcpy(&number, segment->bytes + (address - segment->address), size);
    return GUINT32_FROM_LE(number);
}

static void note(struct scan *scan, uint64_t address)
{
    address &= ~ARM_THUMB_BIT;
    if (address != 0)
        g_array_append_val(scan->addresses, address);
}

static void scan_a64(struct scan *scan)
{
    /* The registers' values at each branch seen so far, by the branch's target. */
    g_autoptr(GHashTable) ahead = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    bool is_reached = true;
    for (uint64_t at = scan->resolver->address; at < scan->end; at += A64_SIZE) {
        const uint64_t *earlier = g_hash_table_lookup(ahead, GSIZE_TO_POINTER(at));
        if (!is_reached && earlier)
            memcpy(scan->values, earlier, sizeof scan->values);
        uint32_t opcode = a64_at(scan->image, at);
        uint64_t distance =
            (((opcode >> 3 & 0x1ffffc) | (opcode >> 29 & 3)) ^ UINT64_C(0x100000)) - 0x100000;
        uint64_t *result = &scan->values[opcode & 31];
        uint64_t page = scan->values[opcode >> 5 & 31];
        if ((opcode & 0x9f000000) == 0x90000000) { /* adrp */
            *result = (((at >> 12) + distance) << 12) + 1;
        } else if ((opcode & 0x9f000000) == 0x10000000) { /* adr */
            note(scan, at + distance);
        } else if ((opcode & 0xffc00000) == 0x91000000) { /* add */
            note(scan, page ? page - 1 + (opcode >> 10 & 0xfff) : 0);
            *result = 0;
        } else if ((opcode & 0xffc00000) == 0xf9400000) { /* ldr */
            *result = 0;
        } else if (a64_distance_field(opcode).bits > 0) {
            g_hash_table_insert(ahead, GSIZE_TO_POINTER(at + a64_distance(opcode)),
                                g_memdup2(scan->values, sizeof scan->values));
        }
        is_reached =
            (opcode & 0xfc000000) != A64_B && (opcode & 0xfffff000) != 0xd65f0000; /* ret */
    }
}

/* Sets a register. Its old constant was never added to pc, so it is noted as an address. */
static void load(struct scan *scan, unsigned target, uint32_t value)
{
    note(scan, scan->values[target]);
    scan->values[target] = value;
}

static void add_pc(struct scan *scan, unsigned source, uint64_t pc)
{
    if (scan->values[source])
        note(scan, (uint32_t)(scan->values[source] + pc));
    scan->values[source] = 0;
}

static void move_half(struct scan *scan, unsigned target, uint32_t half, bool is_top)
{
    if (is_top)
        scan->values[target] |= half << 16;
    else
        load(scan, target, half);
}

static void scan_a32(struct scan *scan)
{
    for (uint64_t at = scan->resolver->address; at < scan->end; at += 4) {
        uint32_t opcode = number_at(scan->image, at, 4);
        unsigned target = opcode >> 12 & 15;
        if ((opcode & 0x0fff0000) == 0x059f0000) /* ldr, from after the code */
            load(scan, target, number_at(scan->image, at + 8 + (opcode & 0xfff), 4));
        else if ((opcode & 0x0fff0ff0) == 0x008f0000)
            add_pc(scan, opcode & 15, at + 8);
        else if ((opcode & 0x0fb00000) == 0x03000000) /* movw, movt */
            move_half(scan, target, (opcode >> 4 & 0xf000) | (opcode & 0xfff), opcode & 0x400000);
    }
}

static void scan_t32(struct scan *scan)
{
    for (uint64_t at = scan->resolver->address; at < scan->end; at += 2) {
        uint32_t first = number_at(scan->image, at, 2);
        uint32_t second = number_at(scan->image, at + 2, 2);
        uint64_t literals = (at + 4) & ~UINT64_C(3);
        uint32_t half =
            (first & 15) << 12 | (first & 0x400) << 1 | (second >> 4 & 0x700) | (second & 0xff);
        if ((first & 0xf800) == 0x4800) /* ldr */
            load(scan, first >> 8 & 7, number_at(scan->image, literals + ((first & 0xff) << 2), 4));
        else if (first == 0xf8df) /* ldr.w */
            load(scan, second >> 12, number_at(scan->image, literals + (second & 0xfff), 4));
        else if ((first & 0xff78) == 0x4478)
            add_pc(scan, (first >> 4 & 8) | (first & 7), at + 4);
        else if ((first & 0xfb70) == 0xf240 && !(second & 0x8000)) /* movw, movt */
            move_half(scan, second >> 8 & 15, half, first & 0x80);
        at += first >= 0xe800 ? 2 : 0;
    }
}

void arm_scan_resolver(const struct image *image, const struct symbol *resolver,
                       enum instruction_set mode, GArray *addresses)
{
    struct scan scan = {image, resolver,
                        resolver->address + MIN(resolver->size, MAX_RESOLVER_BYTES),
                        .addresses = addresses};
    if (scan.end > UINT64_MAX - A64_SIZE)
        return;
    if (mode == ARM_A64) {
        scan_a64(&scan);
        return;
    }
    (mode == ARM_A32 ? scan_a32 : scan_t32)(&scan);
    for (unsigned i = 0; i < REGISTERS; i++)
        load(&scan, i, 0);
}
