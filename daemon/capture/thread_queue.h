/* One thread's queue of steps to replay. Guarded by its capture's lock, unless a field says so. */
#pragma once

#include "daemon/capture/stream.h"
#include "daemon/replay/replayer.h"

struct queued_step {
    struct step step;
    struct chunk *chunk; /* that it holds, or NULL */
    GList link;
};

/* Whether its flow was decoded by a worker other than the caller. */
static inline bool queued_step_is_anothers(const struct queued_step *step)
{
    return step->chunk && !pthread_equal(step->chunk->worker, pthread_self());
}

/* What a thread leaves to the child that it forked at a position. */
struct fork_point {
    int64_t position;
    struct fork_stack *fork_stack;
};

struct thread_queue {
    /* These never change. */
    const struct thread *thread;
    bool is_merged; /* it stands for exited threads that had these names: */
    struct thread_names merged_names;

    /* Held while replaying or reading the replayer. Never take it with the capture's lock held. */
    pthread_mutex_t replay_lock;
    struct replayer *replayer;

    uint64_t number; /* from 1, in the order of their first steps */
    GQueue steps;
    bool is_scheduled; /* it is in the ready queue, or being replayed */
    GList ready_link;
    bool awaits_parent;    /* it is in the capture's list of those */
    bool owes_notice;      /* see sampler_owes_notice() */
    uint64_t instructions; /* replayed */

    uint64_t overflows; /* as in its stack and its graph, when it was last replayed */
    uint64_t refusals;

    /* Unwound stack samples that wait for their run, and the newest of all. */
    GQueue stack_samples;
    struct unwound *last_sample;

    /* For the sequencer. */
    bool has_run;
    struct {
        int64_t dated;  /* see `last_dated` in struct flow_execution */
        int64_t buffer; /* position */
    } last_execution;
    uint64_t furthest_stamp; /* of all its runs: see struct order */
    bool has_ended;
    bool knows_of_loss;   /* it has been told of one since its last run */
    int64_t milestone;    /* of its last run: see `since` in struct thread_view */
    GArray *fork_points;  /* or NULL */
    bool was_late;        /* its last run was */
    uint64_t losses_seen; /* how many of the losses that could have hit any thread */
    bool lost_trace;      /* it ran unseen since then, because of: */
    enum gap_reason loss_reason;
    int64_t lost_at;
};
