/* Takes checkpoints of a sequencer, and starts one from a checkpoint. Hold the pass's lock. */
#pragma once

#include "daemon/pass/sequencer/state.h"

/* Adds a new struct thread_checkpoint to `threads` for each thread that has changed. */
struct checkpoint *resumption_take_checkpoint(struct sequencer_state *state, GPtrArray *threads);

/* A sequencer's way from its first chunks up to its checkpoint. It starts zeroed. */
struct resumption {
    GArray *streams; /* private */
    guint pending;   /* how many streams have yet to get there */
};

void resumption_start(struct resumption *resumption, struct sequencer_state *state,
                      const struct checkpoint *checkpoint, const GPtrArray *threads);
void resumption_clear(struct resumption *resumption);

/*
 * Call while some are pending, for a stream's first chunk when that is decoded. It passes over the
 * slices that came before the checkpoint. Returns false if the chunk has been decoded differently
 * this time, so that the stream needs a gap.
 */
bool resumption_skip(struct resumption *resumption, struct sequencer_state *state,
                     struct pass_counts *counts, struct queued_chunk *head);
