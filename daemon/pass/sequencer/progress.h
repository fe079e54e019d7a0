/*
 * What the sequencer has dealt so far, by stream and by thread. The sequencer keeps it up to date,
 * and the other files of this folder only add threads to it. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/queues/stream_queues.h"

/* Where a slice stands among those of all streams: see sequencer.h. */
struct order {
    uint64_t stamp;
    uint64_t offset;
    uint32_t stream; /* breaks ties, which the workers' timing would otherwise settle */
};

static inline bool order_precedes(struct order a, struct order b)
{
    if (a.stamp != b.stamp)
        return a.stamp < b.stamp;
    return a.offset != b.offset ? a.offset < b.offset : a.stream < b.stream;
}

struct stream_progress {
    struct order order;  /* of the last slice that took its turn */
    uint64_t last_stamp; /* of the last such slice that had one; or 0 */

    struct thread_view current; /* the thread that the stream shows; or no thread */
    bool is_flowing;            /* no gap has come since the last execution */
    bool has_switched; /* `current` has taken over the CPU, but nothing of it is dealt yet */
    uint64_t next_ip;  /* these two are as in the last struct flow_execution */
    int64_t last_dated;

    bool has_gap; /* since the last execution; `gap` is the latest */
    struct flow_slice gap;
};

struct thread_progress {
    const struct thread *thread;
    bool has_run;
    int64_t last_dated;  /* as in its last struct flow_execution */
    int64_t last_buffer; /* the position of the buffer which that was in */
    bool knows_of_loss;  /* it has been dealt a gap that loses its stack, and has not run since */
    bool has_steps;      /* it has been dealt any at all */
    bool has_turn;       /* the sideband showed its last execution's turn, and this `off_cpu` */
    uint64_t off_cpu;

    GQueue samples; /* unwound stack samples that wait for their execution */
    bool has_changed;
};

struct progress {
    const struct stream_queues *streams;
    struct machine *machine;
    GArray *by_stream;
    GPtrArray *by_thread; /* a thread table */
    GHashTable *changed;  /* the threads whose entries, here or beside it, have been edited */
};

void progress_init(struct progress *progress, const struct stream_queues *streams,
                   struct machine *machine);
void progress_clear(struct progress *progress);

/* Call when streams have been added. */
void progress_add_streams(struct progress *progress);

static inline struct stream_progress *progress_of_stream(const struct progress *progress,
                                                         const struct stream *stream)
{
    return &g_array_index(progress->by_stream, struct stream_progress, stream->index);
}

/* A copy, which is blank if nothing has been dealt to the thread. */
struct thread_progress progress_of_thread(const struct progress *progress,
                                          const struct thread *thread);

/* The thread's own entry, which this makes if there is none. The thread counts as changed. */
struct thread_progress *progress_edit_thread(struct progress *progress,
                                             const struct thread *thread);

void progress_forget_thread(struct progress *progress, const struct thread *thread);
