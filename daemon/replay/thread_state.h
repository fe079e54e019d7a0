/* Where a thread has got to. Its replayer keeps this up to date, and samples are made from it. */
#pragma once

#include "daemon/replay/stack/stack.h"

/* The times of a thread's instructions, estimated between timestamps. */
struct thread_clock {
    struct flow_time time_span;
    uint64_t instructions_before;
    uint64_t run_time_before; /* see thread_clock_run_time() */
};

/* When the thread had executed this many instructions. */
static inline int64_t thread_clock_read(const struct thread_clock *clock, uint64_t instructions)
{
    const struct flow_time *time_span = &clock->time_span;
    uint64_t since = instructions - clock->instructions_before;
    if (since >= time_span->instructions)
        return time_span->time + (since > 0 ? time_span->span : 0);
    return time_span->time +
           (int64_t)((double)time_span->span * (double)since / (double)time_span->instructions);
}

/* How long it had run by then. In trace with no times, an instruction takes a nanosecond. */
static inline uint64_t thread_clock_run_time(const struct thread_clock *clock,
                                             uint64_t instructions)
{
    if (!clock->time_span.is_measured)
        return clock->run_time_before + instructions - clock->instructions_before;
    return clock->run_time_before +
           (uint64_t)(thread_clock_read(clock, instructions) - clock->time_span.time);
}

/* The count of instructions at which it will have run that long; UINT64_MAX if not this stretch. */
uint64_t thread_clock_reach(const struct thread_clock *clock, uint64_t run_time);

/* Starts a stretch. Time does not go back within a thread. */
void thread_clock_set(struct thread_clock *clock, struct flow_time time_span,
                      uint64_t instructions);

struct thread_state {
    const struct thread *thread;
    const struct name *comm;
    int32_t cpu;
    uint64_t instructions;
    uint64_t taken_branches; /* counted only while someone wants call records */
    struct thread_clock clock;
    struct stack stack;
};

static inline int64_t thread_state_time(const struct thread_state *state)
{
    return thread_clock_read(&state->clock, state->instructions);
}

/* A thread's stack at one moment. */
struct saved_stack {
    GArray *chain; /* of places: the instruction, then return addresses; NULL if there is none */
    bool rooted;
    const struct name *comm;
    int32_t cpu;
    int64_t time;
};

struct saved_stack saved_stack_take(const struct thread_state *state, const struct place *top);
struct saved_stack saved_stack_copy(const struct saved_stack *saved);
void saved_stack_clear(struct saved_stack *saved);
