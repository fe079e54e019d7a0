/* Random Arm code in a machine, for the tests of the engine. */
#pragma once

#include "tests/unit/small_program.h"

enum {
    CODE_SLOTS = 2048, /* of four bytes each */
    CODE_SIZE = 4 * CODE_SLOTS,
    CODE_IMAGES = 3,
    CODE_BASE = 0x100000,
    CODE_SPACING = 0x10000,
    CODE_REMAP_TIME = 4000,
};

struct code_shape {
    bool is_aarch32; /* the first half of each image is then A32, and the second Thumb */
    bool is_branchy; /* it is one function, of little but conditional branches */
    int mappings;    /* they take the images in turn */
};

enum operation {
    NOP,
    CONDITIONAL_JUMP,
    JUMP,
    CALL,
    RETURN,
    INDIRECT_JUMP,
    INDIRECT_CALL,
    BARRIER,
    WAIT,
    SPECIAL, /* in A64 it is undefined, in A32 it calls Thumb, and in Thumb it has two halves */
    CONDITIONAL_RETURN,
    OPERATIONS,
};

static inline enum instruction_set mode_of_slot(const struct code_shape *shape, int slot)
{
    return !shape->is_aarch32 ? ARM_A64 : slot < CODE_SLOTS / 2 ? ARM_A32 : ARM_T32;
}

/* `distance` is from this slot to a direct branch's target. */
static inline uint32_t encode(enum instruction_set mode, enum operation operation, int distance)
{
    uint32_t a64 = (uint32_t)distance;
    uint32_t a32 = (a64 - 2) & 0xffffff;
    uint32_t t32 = 2 * a64 - 2;
    const uint32_t words[OPERATIONS][3] = {
        [NOP] = {0xd503201f, 0xe320f000, 0x8000f3af},
        [CONDITIONAL_JUMP] = {0x54000001 | (a64 & 0x7ffff) << 5, 0x1a000000 | a32,
                              0xbf00d100 | (t32 & 0xff)},
        [JUMP] = {0x14000000 | (a64 & 0x3ffffff), 0xea000000 | a32, 0xbf00e000 | (t32 & 0x7ff)},
        [CALL] = {0x94000000 | (a64 & 0x3ffffff), 0xeb000000 | a32,
                  0xf800f000 | (t32 & 0x7ff) << 16 | (t32 >> 11 & 0x7ff)},
        [RETURN] = {0xd65f03c0, 0xe12fff1e, 0x4770bf00},
        [INDIRECT_JUMP] = {0xd61f0060, 0xe12fff13, 0x4718bf00},
        [INDIRECT_CALL] = {0xd63f0060, 0xe12fff33, 0xbf004798},
        [BARRIER] = {0xd5033fdf, 0xf57ff06f, 0x8f6ff3bf},
        [WAIT] = {0xd503207f, 0xe320f003, 0xbf30bf00},
        [SPECIAL] = {0, 0xfa000000 | ((a32 + CODE_SLOTS / 2) & 0xffffff), 0xbf00bf00},
        [CONDITIONAL_RETURN] = {0xd65f03c0, 0x112fff1e, 0x4770bf18},
    };
    return GUINT32_TO_LE(words[operation][mode == ARM_A64 ? 0 : mode == ARM_A32 ? 1 : 2]);
}

static inline enum operation random_operation(GRand *random, const struct code_shape *shape)
{
    static const int weights[OPERATIONS] = {500, 240, 40, 50, 80, 20, 30, 10, 10, 0, 15};
    int choice = g_rand_int_range(random, 0, 1000);
    if (shape->is_branchy)
        return choice < 900 ? CONDITIONAL_JUMP : choice < 990 ? NOP : INDIRECT_JUMP;
    for (enum operation operation = 0; operation < OPERATIONS; operation++) {
        if ((choice -= weights[operation]) < 0)
            return operation;
    }
    return SPECIAL;
}

/* Some code is in no function, and some goes on for longer than a block can. */
static inline struct image *random_image(GRand *random, const struct code_shape *shape)
{
    uint32_t *code = g_new(uint32_t, CODE_SLOTS);
    int straight = g_rand_int_range(random, 0, CODE_SLOTS);
    for (int slot = 0; slot < CODE_SLOTS; slot++) {
        enum operation operation =
            slot >= straight && slot < straight + 300 ? NOP : random_operation(random, shape);
        int distance = g_rand_int_range(random, operation == CONDITIONAL_JUMP ? -5 : 2,
                                        operation == CALL ? 60 : 12);
        code[slot] = encode(mode_of_slot(shape, slot), operation, distance);
    }
    struct image *image = image_new_raw((uint8_t *)code, CODE_SIZE);
    for (uint64_t offset = 0, size = 0; offset < CODE_SIZE; offset += size) {
        size = shape->is_branchy ? CODE_SIZE : 4 * (uint64_t)g_rand_int_range(random, 1, 60);
        if (g_rand_int_range(random, 0, 8) > 0)
            g_array_append_vals(image->functions,
                                &(struct function){offset, size, .is_exact = true}, 1);
    }
    return image;
}

static inline void map_code(struct machine *machine, int64_t position, int mapping, int image)
{
    /*
     * Some mappings leave out both ends of their image, so blocks and branches cross their edges.
     */
    uint64_t margin = mapping % 4 == 3 ? CODE_SIZE / 8 + 4 * (uint64_t)mapping : 0;
    add_record(machine, (struct sideband){.type = SIDEBAND_MMAP,
                                          .position = position,
                                          .pid = NO_ID,
                                          .tid = NO_ID,
                                          .cpu = NO_ID,
                                          .domain = NO_DOMAIN,
                                          .address = CODE_BASE + CODE_SPACING * mapping + margin,
                                          .length = CODE_SIZE - 2 * margin,
                                          .offset = margin,
                                          .path = (char[]){(char)('A' + image), '\0'}});
}

/* At CODE_REMAP_TIME, the first mapping gets the next image. */
static inline struct machine *machine_with_random_code(guint32 seed, const struct code_shape *shape,
                                                       struct budget *budget)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct machine *machine = machine_new(budget);
    for (int i = 0; i < CODE_IMAGES; i++) {
        struct image *image = registry_share(random_image(random, shape), budget, NULL);
        g_assert_true(
            machine_add_image(machine, (char[]){(char)('A' + i), '\0'}, NULL, image, NULL));
    }
    for (int mapping = 0; mapping < shape->mappings; mapping++)
        map_code(machine, 0, mapping, mapping % CODE_IMAGES);
    map_code(machine, CODE_REMAP_TIME, 0, 1);
    return machine;
}
