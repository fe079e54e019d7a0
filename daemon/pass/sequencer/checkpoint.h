/*
 * A checkpoint is a cut through a pass, between two slices that the sequencer deals. Another pass
 * can start there, and gets what the first one got from there on.
 *
 * It has the state of every stream, but only of those threads that have changed since the last
 * checkpoint. Threads are saved by steps of their own, so taking one makes nobody wait. Both kinds
 * of struct are counted with g_atomic_rc_box, and any thread may read one that is ready.
 */
#pragma once

#include "daemon/pass/sequencer/forks.h"
#include "daemon/pass/sequencer/overruns.h"

struct thread_checkpoint {
    struct machine *machine;
    const struct thread *thread;     /* retained */
    uint64_t track;                  /* see thread_queue_number() */
    struct thread_progress progress; /* without its samples */
    GArray *samples;                 /* see unwound_list_add() */
    struct thread_losses losses;
    struct thread_forks forks;
    struct saved_replay *replay; /* NULL if it has had no step */
};

struct thread_checkpoint *thread_checkpoint_new(struct machine *machine,
                                                const struct thread *thread);

/* It takes void *, so that it can be a container's free function. */
void thread_checkpoint_release(void *thread);

static inline bool thread_checkpoint_is_ready(const struct thread_checkpoint *thread)
{
    return !thread->replay || thread->replay->is_ready;
}

/* About how many bytes it holds. It must be ready. */
size_t thread_checkpoint_size(const struct thread_checkpoint *thread);

struct stream_checkpoint {
    uint64_t first_chunk;   /* where its decoding must start */
    struct slice_mark next; /* the first slice that had not been dealt */
    struct overrun overrun;
    struct stream_progress progress; /* its threads are retained */
    struct stream_losses losses;
};

struct checkpoint {
    struct machine *machine;
    GArray *streams; /* by index; any that came later start from their beginning */
    struct loss_totals losses;
    int64_t dealt_through;
    uint64_t last_track;
    int64_t needed_from; /* a pass needs the machine from here, and for its chunks */
};

struct checkpoint *checkpoint_new(struct machine *machine);
void checkpoint_release(struct checkpoint *checkpoint);
void checkpoint_add_stream(struct checkpoint *checkpoint, const struct stream_checkpoint *stream);

static inline uint64_t checkpoint_first_chunk(const struct checkpoint *checkpoint, guint stream)
{
    return stream < checkpoint->streams->len
               ? g_array_index(checkpoint->streams, struct stream_checkpoint, stream).first_chunk
               : 0;
}
