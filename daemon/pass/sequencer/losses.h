/*
 * Works out which threads a loss of trace has hit. A stream is "losing" from a gap that hides who
 * ran until its next execution. If switch records say who was on its CPU meanwhile, the loss hits
 * those threads. Otherwise it is a "general" loss, which hits every thread. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/sequencer/progress.h"

struct losses;

/* These three are here only so that a checkpoint can hold them. */

struct stream_losses {
    bool is_losing;
    enum gap_reason reason;
    int32_t only_tid;     /* the one thread that the loss can have hit, or NO_ID */
    bool hit_whole_sink;  /* the start of a buffer was lost, with any other stream's trace in it */
    int64_t accounted_to; /* the threads that ran up to here have been hit already */
    int64_t ends_at;      /* if not 0, the loss is known to last no longer */
    uint64_t began;       /* these two are counts of the pass's executions */
    uint64_t last_execution;
    uint64_t general_losses; /* its share of them */
    uint32_t sink_group;     /* the same for streams that have been seen to share a sink */
};

struct thread_losses {
    uint64_t general_losses; /* how many it has been told of */
    bool is_hit;             /* by a loss that is not general, since its last execution */
    enum gap_reason reason;
    int64_t hit_at;
    uint64_t furthest_stamp; /* among the orders of all its executions */
    bool was_late;           /* its last execution came after one that ran later */
};

struct loss_totals {
    uint64_t executions;
    uint64_t general_losses;
    int64_t general_position; /* of the latest of them */
    enum gap_reason general_reason;
};

struct losses *losses_new(struct progress *progress, struct pass_counts *counts, bool live);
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

/* These are for checkpoints.  */
struct loss_totals *losses_totals(struct losses *losses);
struct stream_losses losses_of_stream(const struct losses *losses, const struct stream *stream);
void losses_restore_stream(struct losses *losses, const struct stream *stream,
                           const struct stream_losses *saved);
struct thread_losses *losses_of_thread(struct losses *losses, const struct thread *thread);
