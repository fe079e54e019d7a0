/*
 * Keeps, of one thread, the history that Observe calls ask for: its stack at some time, or its
 * counts within some times and CPUs. One worker at a time may use it.
 */
#pragma once

#include "daemon/replay/graph/graph.h"
#include "daemon/replay/samples/sampler.h"

struct observation {
    uint64_t id;     /* its subscriber's */
    GArray *tally;   /* see struct graph; NULL unless it is of the profile */
    bool has_passed; /* the thread has run beyond the time of the stack, which is then: */
    struct saved_stack stack;
    const struct subscriber *subscriber; /* only while attached */
};

struct observers {
    GArray *observations; /* NULL while there is none */
};

void observers_clear(struct observers *observers);

/* Starts and drops observations to match the subscriber set. */
void observers_attach(struct observers *observers, struct graph *graph,
                      const struct subscriber_set *subscriber_set);

/* NULL if the thread has not run since the subscriber came. */
struct observation *observers_find(const struct observers *observers, uint64_t id);

/* Has the graph count the thread's next block in the tallies that it falls in. */
void observers_choose_tallies(const struct observers *observers, struct graph *graph,
                              const struct thread_state *state);

/* An observation that has yet to take its stack, and whose time is before this; or NULL. */
struct observation *observers_find_due(const struct observers *observers, int64_t time);
