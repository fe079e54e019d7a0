/* Mirrors the trace unit's stack of return addresses, which lets it leave most of them out. */
#pragma once

#include "daemon/arch/arm/instruction.h"

/* The architecture allows a unit 15 entries at most. */
#define RETURN_STACK_SIZE 16

struct code_address {
    uint64_t address;
    enum instruction_set mode;
};

struct return_stack {
    struct code_address entries[RETURN_STACK_SIZE];
    unsigned top;
    unsigned depth;
};

static inline void return_stack_push(struct return_stack *stack, struct code_address entry)
{
    stack->entries[++stack->top % RETURN_STACK_SIZE] = entry;
    stack->depth += stack->depth < RETURN_STACK_SIZE;
}

static inline bool return_stack_peek(const struct return_stack *stack, struct code_address *entry)
{
    *entry = stack->entries[stack->top % RETURN_STACK_SIZE];
    return stack->depth > 0;
}

static inline bool return_stack_pop(struct return_stack *stack, struct code_address *entry)
{
    if (!return_stack_peek(stack, entry))
        return false;
    stack->depth--;
    stack->top--;
    return true;
}

/*
 * The unit empties its stack at a Trace Info. If a branch has no target yet, the unit may have left
 * that out just before, so the newest entry stays until an address comes.
 */
static inline void return_stack_flush(struct return_stack *stack, bool lacks_target)
{
    stack->depth = lacks_target && stack->depth > 0;
}
