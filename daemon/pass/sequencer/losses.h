/*
 * Works out which threads a loss of trace has hit. A stream is "losing" from a gap that hides who
 * ran until its next execution. If switch records say who was on its CPU meanwhile, the loss hits
 * those threads. Otherwise it is a "general" loss, which hits every thread. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/sequencer/progress.h"

struct losses;

/* If the pass starts at a position above 0, the trace before that counts as a general loss. */
struct losses *losses_new(const struct progress *progress, struct pass_counts *counts, bool live,
                          int64_t start);
void losses_free(struct losses *losses);

/* Call when streams have been added. */
void losses_add_streams(struct losses *losses);

/* Call as soon as a thread is known: losses from before its birth can then be told apart. */
void losses_add_thread(struct losses *losses, const struct thread *thread);
void losses_forget_thread(struct losses *losses, const struct thread *thread);

/* The chunk's stream shows nothing from its last execution until its next. */
void losses_begin(struct losses *losses, const struct chunk *chunk, enum gap_reason reason);

/* The stream shows again who runs, though not what, because the code is missing. */
void losses_end(struct losses *losses, const struct stream *stream, int64_t position);

/*
 * Call for each execution, in order, before it is noted in the progress. Returns true, with the
 * reason, if its thread must first be told that it may have run unseen.
 */
bool losses_precede_execution(struct losses *losses, const struct queued_chunk *source,
                              const struct flow_slice *execution, struct order order,
                              enum gap_reason *reason);

/* Whether a loss has hit the thread since its last execution. */
bool losses_have_hit(struct losses *losses, const struct thread *thread);

/* The earliest position from which it may yet ask who ran on the stream's CPU. */
int64_t losses_needed_from(const struct losses *losses, const struct stream *stream);
