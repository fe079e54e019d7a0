/*
 * Reads the user stack from one of perf's ordinary samples. The daemon uses it to learn the callers
 * that were entered before the trace began. Any thread may call.
 */
#pragma once

#include "client/input/arch/traced_arch.h"
#include "client/input/perf/events.h"

enum {
    PERF_MAX_STACK_FRAMES = 1024
};

struct perf_user_stack {
    struct auxtrace_stack_sample sample; /* points into the arrays below, and into the record */
    int32_t cpu;                         /* or AUXTRACE_NONE */
    uint64_t callchain[PERF_MAX_STACK_FRAMES];
    struct auxtrace_register registers[TRACED_ARCH_MAX_NAMED_REGISTERS];
};

/*
 * Returns false unless the sample has a thread, and either a user callchain or user registers and
 * stack memory. Its position is set to its time. A body that is too short is left overrun.
 */
bool perf_user_stack_read(const struct perf_events *events, const struct traced_arch *arch,
                          struct cursor *body, struct perf_user_stack *stack);
