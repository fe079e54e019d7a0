/*
 * A thread's callchain at one moment, detached from its replayer. Any thread may use its own copy.
 */
#pragma once

#include "daemon/flow/flow.h"

struct saved_stack {
    /*
     * An array of struct place: the instruction, then return addresses. Copies share it. NULL if
     * there is no stack.
     */
    GArray *chain;
    bool rooted;
    const struct name *comm;
    int32_t cpu;
    int64_t time;
};

static inline struct saved_stack saved_stack_copy(const struct saved_stack *saved)
{
    struct saved_stack copy = *saved;
    if (copy.chain)
        g_array_ref(copy.chain);
    return copy;
}

static inline void saved_stack_clear(struct saved_stack *saved)
{
    g_clear_pointer(&saved->chain, g_array_unref);
}
