/*
 * The trace that a pass keeps after decoding it, with the checkpoints from which it can be decoded
 * again. It goes from the oldest checkpoint on, and gets shorter by a checkpoint at a time.
 *
 * A thread's states are kept by thread, so finding them all at a checkpoint takes no longer for a
 * longer ring. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/history/start.h"

struct ring;

struct ring *ring_new(struct machine *machine);
void ring_free(struct ring *ring);

/* These retain what they are given. A stream's chunks must come in order, with none left out. */
void ring_add_chunk(struct ring *ring, struct kept_chunk chunk);
void ring_add_sample(struct ring *ring, struct unwound *sample);

struct ring_entry {
    struct checkpoint *checkpoint;
    bool is_at_origin;
    /* Once it is ready, a span that begins after this time can be decoded from it. */
    int64_t time;

    /* The ring sets the rest. */
    guint ready_threads;
    size_t thread_bytes;
    uint64_t serial; /* among those of all rings, by age */
    uint64_t sideband_records;
    uint64_t samples_before;
    GPtrArray *changed_threads;
};

/* Takes the checkpoint, and retains the threads, which are those that have changed. */
void ring_add_checkpoint(struct ring *ring, struct ring_entry entry, const GPtrArray *threads);

/* Leaves the thread out of the checkpoints that are yet to come. */
void ring_forget_thread(struct ring *ring, const struct thread *thread);

/* Notes which checkpoints have become ready. They do so in order. */
void ring_update(struct ring *ring);

guint ring_length(const struct ring *ring);
guint ring_ready_length(const struct ring *ring);

/* From the oldest, at 0. */
const struct ring_entry *ring_at(const struct ring *ring, guint index);

/* The index of the newest ready one that a span from the time can start at; or -1. */
int ring_find(const struct ring *ring, int64_t from);

/* Whether the ring still has the chunks that the checkpoint needs. */
bool ring_has_chunks_for(const struct ring *ring, const struct checkpoint *checkpoint);

/* Drops the oldest checkpoint, with all that only it needed. If it was the last, the chunks stay.
 */
void ring_drop_oldest(struct ring *ring);

/* For a ring with no checkpoint. Drops the stream's chunks that come before this number. */
void ring_drop_chunks(struct ring *ring, guint stream, uint64_t first_kept);

/* Drops all that is left. */
void ring_empty(struct ring *ring);

/* The bytes of its trace; and about how many it holds in all, with the sideband that it needs. */
uint64_t ring_trace_bytes(const struct ring *ring);
uint64_t ring_size(const struct ring *ring);

/* What sideband records that the machine cannot forget are taken to cost. */
uint64_t ring_sideband_size(uint64_t records);

/* The position from which a pass that starts at this checkpoint needs the machine. */
int64_t ring_needed_from(const struct ring *ring, guint index);

/*
 * Gives the start its checkpoint, threads, chunks and samples. It must have its input. A complete
 * one gets only the chunks that can be decoded now, and that are needed up to `end`.
 */
void ring_fill_start(const struct ring *ring, guint index, int64_t end, struct pass_start *start);
