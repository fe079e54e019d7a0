/*
 * Works out which threads a loss has hit. Trace lost on a CPU is lost for every thread that is
 * not known to have been elsewhere. Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* The stream shows nothing from its last run until its next. */
void losses_begin(struct capture *capture, struct stream *stream, const struct chunk *chunk,
                  enum gap_reason reason);

/* The stream shows who runs again, though not what: the code is missing. */
void losses_end(struct capture *capture, struct stream *stream, int64_t position);

/*
 * Call for each run, in order. Returns true, with the reason, if the thread may have run unseen
 * since its last. It cannot have if this run `goes_straight_on` from that one.
 */
bool losses_account_execution(struct capture *capture, const struct chunk *chunk,
                              struct thread_queue *queue, const struct flow_slice *execution,
                              struct order order, bool goes_straight_on, enum gap_reason *reason);
