/* Works out which times a request is about, and the checkpoint that they start from. */
#pragma once

#include "daemon/pass/history/request.h"
#include "daemon/pass/history/ring.h"

/* How a pass stands. */
struct span_facts {
    const char *capture;
    const struct ring *ring;
    const struct filter *scope; /* the pass's own; it may limit nothing */
    bool is_timed;
    bool only_oldest_is_whole; /* its other checkpoints have no stacks */
    int64_t first;             /* the times of its trace, or -1 */
    int64_t last;
    int64_t complete_through; /* see sequencer_complete_through() */
};

struct held_history spans_held(const struct span_facts *facts);

/* Turns `last` into times, so that they do not move while the request waits. */
bool spans_fix(struct history_request *request, const struct span_facts *facts, GError **error);

struct chosen_span {
    guint checkpoint; /* an index in the ring */
    struct time_range range;
    bool was_cut;
    bool is_complete;
    int64_t end; /* the position up to which chunks are needed */
};

/* The ring must have a ready checkpoint. */
bool spans_choose(const struct history_request *request, const struct span_facts *facts,
                  struct chosen_span *chosen, GError **error);

/* Sets the error for a ring that has nothing to answer from. */
void spans_refuse(const struct span_facts *facts, GError **error);
