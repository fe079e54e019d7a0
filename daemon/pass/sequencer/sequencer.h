/*
 * The middle stage of a pass. Flow is decoded by stream, which is by CPU, but a thread moves from
 * CPU to CPU and must be replayed in the order that it ran. So the sequencer merges the streams'
 * slices, and deals each to its thread as a step. It looks at slices and never at blocks, so one
 * sequencer keeps up with many workers.
 *
 * Slices are ordered by their first timestamp. Where units have none, they are ordered by their
 * buffer's position, and then by their place in the input. A slice is dealt when no stream can
 * still give an earlier one. A live pass waits only for the CPUs that the slice's own thread has
 * been on.
 *
 * The sequencer also checks that each chunk follows on from the last, and turns repeated gaps into
 * one. It adds the steps for losses (losses.h), forks (forks.h), stack samples and checkpoints.
 * In a pass with a scope, it ends each stream at its first slice that begins after that.
 *
 * Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/queues/settings.h"
#include "daemon/pass/sequencer/checkpoint.h"
#include "daemon/pass/sequencer/output.h"
#include "daemon/pass/sequencer/progress.h"

struct sequencer;

/* Its pointers must outlive the sequencer. */
struct sequencer_setup {
    const struct pass_settings *settings;
    struct stream_queues *streams;
    struct machine *machine;
    struct pass_counts *counts;
    struct step_output output;
};

struct sequencer *sequencer_new(const struct sequencer_setup *setup);
void sequencer_free(struct sequencer *sequencer);

/* Call when the streams' input has changed. `now` is on a monotonic clock, in microseconds. */
void sequencer_note_input(struct sequencer *sequencer, int64_t now);

/* Takes the sample. It goes to its thread just before the execution that it may be from. */
void sequencer_add_sample(struct sequencer *sequencer, struct unwound *sample);

/*
 * Deals the decoded slices whose turn has come. It stops early, and returns true, when the streams'
 * `dealt_bytes` have reached the limit and a checkpoint can be taken.
 */
bool sequencer_advance(struct sequencer *sequencer, uint64_t limit);

/* Has a new sequencer start at a checkpoint. Its first chunks must have been queued. */
void sequencer_resume(struct sequencer *sequencer, const struct checkpoint *checkpoint,
                      const GPtrArray *threads);

/* False until it has got past its own start. */
bool sequencer_can_take_checkpoint(const struct sequencer *sequencer);

/* See resumption_take_checkpoint(). The caller sets `needed_from` and the tracks. */
struct checkpoint *sequencer_take_checkpoint(struct sequencer *sequencer, GPtrArray *threads);

/* See `least_duration` in overruns.h. */
void sequencer_expect_checkpoints(struct sequencer *sequencer, int64_t least_overrun);

/* The next checkpoint then needs no chunk that has been dealt. */
void sequencer_forget_overruns(struct sequencer *sequencer);

/* Tells the threads that have exited, and whose trace up to then has all been dealt. */
void sequencer_deal_exits(struct sequencer *sequencer);

/* All trace up to this position has been dealt, apart from any that the pass has given up on. */
int64_t sequencer_complete_through(const struct sequencer *sequencer);

/* The same for the input of one stream, however much of that is still queued. */
int64_t sequencer_received_through(const struct sequencer *sequencer,
                                   const struct stream_queue *queue);

/* The latest position of an execution that it has dealt. */
int64_t sequencer_dealt_through(const struct sequencer *sequencer);

/* No slice that the stream has yet to give comes before this. */
struct order sequencer_floor(const struct sequencer *sequencer, const struct stream_queue *queue);

/* For what it has already dealt of the stream, it needs the sideband from this position on. */
int64_t sequencer_needed_from(const struct sequencer *sequencer, const struct stream_queue *queue);

/* Whether some stream's last slice is an execution of the thread. */
bool sequencer_is_following(const struct sequencer *sequencer, const struct thread *thread);

/* Call before the machine may free the thread. */
void sequencer_forget_thread(struct sequencer *sequencer, const struct thread *thread);
