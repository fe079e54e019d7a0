/*
 * Mirrors the trace unit's stack of return addresses, which lets it leave most of them out of the
 * trace. It belongs to a CPU, and has nothing to do with the call stacks that users see.
 */
#pragma once

#include "daemon/arch/instruction.h"

#define RETURN_STACK_MAX_SIZE 64

struct code_address {
    uint64_t address;
    enum instruction_set mode;
};

/* It starts zeroed, but for its size. */
struct return_stack {
    unsigned size; /* the unit's stack holds no more than this */
    unsigned top;
    unsigned depth;
    struct code_address entries[RETURN_STACK_MAX_SIZE];
};

/* A full stack loses its oldest entry, and one of size 0 stays empty. */
static inline void return_stack_push(struct return_stack *stack, struct code_address entry)
{
    stack->entries[++stack->top % RETURN_STACK_MAX_SIZE] = entry;
    stack->depth += stack->depth < stack->size;
}

/* Gets the entry that is `outwards` below the newest. Returns false if there is none. */
static inline bool return_stack_peek(const struct return_stack *stack, unsigned outwards,
                                     struct code_address *entry)
{
    *entry = stack->entries[(stack->top - outwards) % RETURN_STACK_MAX_SIZE];
    return outwards < stack->depth;
}

static inline bool return_stack_pop(struct return_stack *stack, struct code_address *entry)
{
    if (!return_stack_peek(stack, 0, entry))
        return false;
    stack->depth--;
    stack->top--;
    return true;
}

/* Drops all but this many of the newest entries. */
static inline void return_stack_keep(struct return_stack *stack, unsigned count)
{
    if (stack->depth > count)
        stack->depth = count;
}
