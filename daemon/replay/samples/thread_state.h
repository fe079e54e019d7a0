/* Where a thread has got to. Its replayer keeps this up to date, and records are made from it. */
#pragma once

#include "daemon/replay/samples/thread_clock.h"
#include "daemon/replay/sink/record.h"
#include "daemon/replay/stack/saved_stack.h"
#include "daemon/replay/stack/stack.h"

struct thread_state {
    struct record_origin origin;
    uint64_t instructions;
    uint64_t taken_branches; /* counted only while there is a call log */
    uint64_t exceptions;
    uint64_t off_cpu;                   /* in nanoseconds */
    uint64_t instructions_at_trace_end; /* when its trace last stopped */
    struct thread_clock clock;
    struct stack stack;
};

/* The time of the last instruction. */
static inline int64_t thread_state_time(const struct thread_state *state)
{
    return thread_clock_read(&state->clock, state->instructions);
}

/* The callchain now, with `top` as its instruction. The caller clears it. */
struct saved_stack thread_state_save_stack(const struct thread_state *state,
                                           const struct place *top);
