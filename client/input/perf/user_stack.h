/* The user stacks in ordinary samples, which know callers that trace does not. Any thread. */
#pragma once

#include "client/input/perf/events.h"
#include "client/lib/auxtrace.h"

enum {
    PERF_MAX_STACK_FRAMES = 1024,
    PERF_STACK_REGISTERS = 5,
};

/* `sample` points into the rest of this, and into the record. */
struct perf_user_stack {
    struct auxtrace_stack_sample sample;
    int32_t cpu; /* or AUXTRACE_NONE */
    uint64_t callchain[PERF_MAX_STACK_FRAMES];
    struct auxtrace_register registers[PERF_STACK_REGISTERS];
};

/*
 * False unless the sample has a thread, and a user callchain or user registers and stack. The
 * position is its time. A body that is too short is left overrun.
 */
bool perf_user_stack_read(const struct perf_events *events, struct cursor *body,
                          struct perf_user_stack *stack);
