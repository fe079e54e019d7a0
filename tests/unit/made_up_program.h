/*
 * A made-up program for the tests of replay. It has only bounds and blocks, and no bytes.
 *
 * Its functions are named by the letters from 'a'. Each is a row of slots, and each slot is a block
 * of two instructions. A test chooses how a block ends when it uses it, and a call from slot N
 * returns to slot N + 1. So "b2" in a test's text means function b, slot 2.
 */
#pragma once

#include "daemon/replay/graph/links.h"
#include "daemon/replay/stack/places.h"
#include "daemon/replay/stack/stack.h"

enum {
    FUNCTIONS = 8,
    SLOTS = 8,
    INSTRUCTION_SIZE = 4,
    SLOT_INSTRUCTIONS = 2,
    SLOT_SIZE = SLOT_INSTRUCTIONS * INSTRUCTION_SIZE,
    FUNCTION_SIZE = SLOTS * SLOT_SIZE,
    LOAD_ADDRESS = 0x400000,
};

/* How a block ends. */
enum ending {
    CALLS,
    RETURNS,
    JUMPS,
    LONG_JUMPS, /* through a register, after loading the stack pointer */
    RETURNS_FROM_EXCEPTION,
    /* Only these two have no indirect branch. */
    MAY_JUMP, /* to the slot that jump_target() gives */
    GOES_ON,
    ENDINGS,
};

static struct dso program;
static const struct flow_code program_code = {.dso = &program, .bias = LOAD_ADDRESS};
static struct budget budget = {.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX};
static struct budget block_budget = {.limits[RESOURCE_BLOCK_BYTES] = UINT64_MAX};
static const struct block *program_blocks[FUNCTIONS][SLOTS][ENDINGS];
static struct links *program_links; /* until assert_budget_is_returned() */

static inline int jump_target(int slot)
{
    return (3 * slot + 2) % SLOTS;
}

static inline const struct block *make_block(const struct function *function, int slot,
                                             enum ending ending)
{
    static const enum block_kind kinds[] = {BLOCK_CALL, BLOCK_RETURN,           BLOCK_JUMP,
                                            BLOCK_JUMP, BLOCK_EXCEPTION_RETURN, BLOCK_JUMP,
                                            BLOCK_PLAIN};
    struct block block = {
        .offset = function->offset + slot * SLOT_SIZE,
        .size = SLOT_SIZE,
        .instructions = SLOT_INSTRUCTIONS,
        .is_branch = ending != GOES_ON,
        .kind = (uint8_t)kinds[ending],
        .last_size = INSTRUCTION_SIZE,
        .indirect = ending<MAY_JUMP, .conditional = ending == MAY_JUMP, .after_call = slot> 0,
        .is_plain_return = ending == RETURNS,
        .switches_stack = ending == LONG_JUMPS,
        .variant = ending,
        .target = (jump_target(slot) - slot) * SLOT_SIZE,
        .function = function,
    };
    return block_cache_add(&program.image->blocks, &block, block.starts, &block_budget);
}

static inline void program_init(void)
{
    program.path = (struct name){"/program", "/program", sizeof "/program" - 1};
    program.image = image_new();
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        struct function function = {
            .offset = i * FUNCTION_SIZE, .size = FUNCTION_SIZE, .is_exact = true};
        g_array_append_val(program.image->functions, function);
    }
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        const struct function *function = image_function_at(program.image, i * FUNCTION_SIZE);
        for (int slot = 0; slot < SLOTS; slot++) {
            for (enum ending ending = 0; ending < ENDINGS; ending++)
                program_blocks[i][slot][ending] = make_block(function, slot, ending);
        }
    }
}

static inline const struct block *block_at(char function, int slot, enum ending ending)
{
    return program_blocks[function - 'a'][slot][ending];
}

static inline struct place place_at(char function, int slot)
{
    return flow_block_start(&program_code, block_at(function, slot, JUMPS));
}

static inline char function_at(uint64_t offset)
{
    return (char)('a' + offset / FUNCTION_SIZE);
}

static inline int slot_at(uint64_t offset)
{
    return (int)(offset % FUNCTION_SIZE / SLOT_SIZE);
}

/* Appends the place as a word: "b2", or "-" if it has no code. */
static inline void append_place(GString *text, const struct place *place)
{
    g_string_append(text, text->len > 0 ? " " : "");
    if (place->dso)
        g_string_append_printf(text, "%c%d", function_at(place->offset), slot_at(place->offset));
    else
        g_string_append_c(text, '-');
}

/* The branch that ends a slot, to the start of another. */
static inline struct transfer transfer_of(char function, int slot, enum ending ending,
                                          struct place target)
{
    const struct block *block = block_at(function, slot, ending);
    return (struct transfer){block, flow_block_last(&program_code, block), target};
}

/* Makes the stack that of a new program, which is rooted. */
static inline void start_program(struct stack *stack, uint32_t max_depth)
{
    stack_init(stack, &budget, max_depth);
    stack->is_one_thread = true;
    struct place entry = place_at('a', 0);
    program.image->entry = entry.offset;
    stack_resume(stack, &(struct departure){0}, &entry);
}

static inline struct links *shared_links(void)
{
    return program_links ?: (program_links = links_new(&budget));
}

static inline const struct label_key *label_numbered(uint32_t number)
{
    return &labels_get(&shared_links()->labels, number)->key;
}

/* The letter of the label's function, or '*' for a [merged] context. */
static inline char function_of_label(uint32_t number)
{
    const struct label_key *key = label_numbered(number);
    return key->entry == ENTRY_MERGED ? '*' : function_at(key->function->offset);
}

static inline void assert_budget_is_returned(void)
{
    g_clear_pointer(&program_links, links_free);
    g_assert_cmpuint(budget.used[RESOURCE_PROFILE_BYTES], ==, 0);
}
