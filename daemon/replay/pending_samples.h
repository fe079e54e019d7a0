/*
 * Samples of a thread's real stack, waiting for replay to reach the moment at which each was taken.
 * There they can supply the callers that are older than the trace. One thread at a time may use it.
 */
#pragma once

#include "daemon/replay/samples/thread_state.h"

/* Empty when zeroed. */
struct pending_samples {
    GQueue queue; /* oldest first */
    bool is_near; /* the oldest was taken at about this time, so check each block */
};

void pending_samples_clear(struct pending_samples *samples);

/* Takes over the reference. Only the newest few are kept. */
void pending_samples_add(struct pending_samples *samples, struct unwound *sample);

/* Drops those from this position and before. */
void pending_samples_drop_through(struct pending_samples *samples, int64_t position);

/* When the oldest was taken; POSITION_NEVER if there is none. */
static inline int64_t pending_samples_next_time(const struct pending_samples *samples)
{
    const GList *oldest = samples->queue.head;
    return oldest ? ((const struct unwound *)oldest->data)->position : POSITION_NEVER;
}

/* The thread has come to a new time: works out `is_near`. */
void pending_samples_set_time(struct pending_samples *samples, struct clock_span span);

/*
 * The thread has come to the place, and has `size` bytes of code to run before its stack can
 * change. If a sample is of that code and of about this time, tries to complete the stack from it.
 * Returns whether the stack has changed.
 */
bool pending_samples_complete(const struct pending_samples *samples, struct thread_state *state,
                              const struct place *place, uint64_t size);
