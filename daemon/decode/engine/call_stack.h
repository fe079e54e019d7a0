/*
 * The return addresses of the innermost calls that have not returned, with which a decoder checks
 * its own guesses. It forgets the outer ones, and starts zeroed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    CALL_STACK_SIZE = 16,
    CALL_UNKNOWN = 0, /* in place of a return address; it also marks an exception */
};

struct call_stack {
    /* The innermost is at `depth`. The first is always CALL_UNKNOWN, and the last is spare. */
    uint64_t returns[1 + CALL_STACK_SIZE + 1];
    unsigned depth;
};

static inline void call_stack_push(struct call_stack *stack, uint64_t address)
{
    if (stack->depth == CALL_STACK_SIZE)
        memmove(stack->returns + 1, stack->returns + 2, --stack->depth * sizeof address);
    stack->returns[++stack->depth] = address;
}

static inline uint64_t call_stack_peek(const struct call_stack *stack, unsigned outwards)
{
    return outwards < stack->depth ? stack->returns[stack->depth - outwards] : CALL_UNKNOWN;
}

/*
 * Pops the address that a return should lead to. If an exception is on top, it stays there, and the
 * result is CALL_UNKNOWN.
 */
static inline uint64_t call_stack_return(struct call_stack *stack)
{
    uint64_t address = call_stack_peek(stack, 0);
    stack->depth -= address != CALL_UNKNOWN;
    return address;
}

static inline void call_stack_leave_exception(struct call_stack *stack)
{
    while (call_stack_return(stack) != CALL_UNKNOWN)
        continue;
    stack->depth -= stack->depth > 0;
}

static inline bool call_stacks_equal(const struct call_stack *a, const struct call_stack *b)
{
    for (unsigned i = 0; a->depth == b->depth && i < a->depth; i++) {
        if (call_stack_peek(a, i) != call_stack_peek(b, i))
            return false;
    }
    return a->depth == b->depth;
}
