/*
 * Decides how long a live pass waits for the trace of CPUs that are behind. It waits for as long as
 * they keep catching up. Time counts only while the agent is sending, so that a pause in the agent
 * is not blamed on a CPU. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/queues/stream_queues.h"

/* Set `patience`, and zero the rest, which is private. Times are in microseconds. */
struct waiting {
    int64_t patience; /* with no stream catching up; 0 to wait for ever */

    bool is_on;
    int64_t position;
    guint streams_behind;
    int64_t lasted;
    int64_t stalled; /* since a stream last caught up */
    uint64_t watermark_calls;
    int64_t last_call;
};

/* The sequencer cannot deal a slice at the position until some stream's watermark passes it. */
void waiting_begin(struct waiting *waiting, const struct stream_queues *streams, int64_t position);

/* It has dealt a slice at the position. */
void waiting_end(struct waiting *waiting, int64_t position);

/* Call when the input has changed. It may give up on the streams that are still behind. */
void waiting_note_input(struct waiting *waiting, struct stream_queues *streams, int64_t now);
