/*
 * Keeps what observers have asked for about one thread: see sink/observer_request.h. An observer's
 * counts are one of the graph's tallies, which counts while the thread is within the observer's
 * times and CPUs. One thread at a time may use it.
 */
#pragma once

#include "daemon/replay/graph/graph.h"
#include "daemon/replay/samples/thread_state.h"
#include "daemon/replay/sink/observer_request.h"

/* What is kept for one observer. */
struct observation {
    uint64_t id;
    const struct observer_request *request; /* valid only while attached */
    bool has_passed;                        /* the thread has run past the request's `stacks_at` */
    struct saved_stack stack;               /* the stack at that time */
};

/* It starts zeroed, and must be attached before use. */
struct observers {
    GArray *observations; /* NULL while there is none */
    /* Before this time, no stack is due and no tally starts or stops. It may be too early. */
    int64_t next_time;
};

void observers_clear(struct observers *observers);

/* Starts and drops observations to match the requests. */
void observers_attach(struct observers *observers, struct graph *graph,
                      const struct observer_request *const *requests, size_t count);

/* NULL if the thread has not been replayed since the observer came. */
struct observation *observers_find(const struct observers *observers, uint64_t id);

/* Call when the thread's CPU may have changed, or its time may have gone back. */
void observers_look_again(struct observers *observers);

/* Tells the graph which tallies the thread's next block counts in, by its time and CPU. */
void observers_choose_tallies(struct observers *observers, struct graph *graph,
                              const struct thread_state *state);

/* An observation that still needs its stack, and whose `stacks_at` is before `time`; or NULL. */
struct observation *observers_find_due(const struct observers *observers, int64_t time);
