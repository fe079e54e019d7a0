/* A thread's stack as an agent sampled it. Its architecture unwinds it: see unwound.h. */
#pragma once

#include "daemon/arch/arch.h"

/* As StackSample in the interface file. */
struct stack_sample {
    int64_t position;
    int32_t tid;
    enum instruction_set mode;
    GArray *callchain;                      /* of addresses; NULL if it has registers instead */
    uint64_t registers[ARCH_MAX_REGISTERS]; /* in the order of struct arch_mode */
    GBytes *stack;                          /* or NULL */
};

static inline void stack_sample_free(struct stack_sample *sample)
{
    g_clear_pointer(&sample->callchain, g_array_unref);
    g_bytes_unref(sample->stack);
    g_free(sample);
}
