/*
 * Decides what a pass's workers do next, and whether its agent may send more.
 *
 * Replay comes before decoding, which runs only a bounded way ahead. So work waits in its smallest
 * form, as raw trace. A worker is given the stream that it decoded last and the flow that it wrote,
 * if it can be: flow is a few times the size of its trace, and fetching it from another core's
 * cache can cost as much as replaying it. These choices never change a result.
 *
 * Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/queues/subscribers.h"
#include "daemon/pass/queues/thread_queues.h"
#include "daemon/pass/queues/unwinder.h"
#include "daemon/pass/sequencer/sequencer.h"

enum {
    /* Whoever decodes a chunk replays it, so this spares one busy thread most changes of core. */
    MAX_CHUNKS_PER_JOB = 4,
};

struct scheduler;

/* Its pointers must outlive the scheduler. */
struct scheduler_setup {
    const struct pass_settings *settings;
    const struct stream_queues *streams;
    const struct sequencer *sequencer;
    const struct unwinder *unwinder;
    const struct thread_queues *threads;
    struct subscribers *subscribers;
    const struct budget *budget;
    unsigned pool_size;
};

struct job {
    enum {
        JOB_NONE,
        JOB_REPLAY,
        JOB_UNWIND,
        JOB_DECODE,
    } type;
    struct thread_queue *thread;                     /* to replay */
    struct queued_chunk *chunks[MAX_CHUNKS_PER_JOB]; /* whose decoding has begun */
    size_t chunk_count;
};

struct scheduler *scheduler_new(const struct scheduler_setup *setup);
void scheduler_free(struct scheduler *scheduler);

/* How many more workers to ask the pool for. Each must then begin one job, and end it. */
unsigned scheduler_add_workers(struct scheduler *scheduler);
struct job scheduler_begin_job(struct scheduler *scheduler);
void scheduler_end_job(struct scheduler *scheduler);

/*
 * Call after any change. Returns true if the queue has no more room for trace that only waits for
 * watermarks. The caller must then have the pass stop waiting, and say when that has been done.
 */
bool scheduler_must_stop_waiting(struct scheduler *scheduler);
void scheduler_note_stopped_waiting(struct scheduler *scheduler);

/* Whether some job is in hand, or a worker is on its way to one. */
bool scheduler_has_workers(const struct scheduler *scheduler);

/* Whether nothing can move until the agent says more. */
bool scheduler_is_idle(const struct scheduler *scheduler);

/* Whether as much trace is queued as may be. */
bool scheduler_is_full(const struct scheduler *scheduler);

/* Whether the agent may send another buffer. */
bool scheduler_has_room(const struct scheduler *scheduler);

/* Whether live trace has been coming faster than the workers get through it. */
bool scheduler_is_overloaded(const struct scheduler *scheduler);

/* Whether waiting for a subscriber would hold up an agent that cannot wait. */
bool scheduler_is_pressed(const struct scheduler *scheduler);
