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
 * one. It adds the steps for losses (losses.h), forks (forks.h) and stack samples.
 *
 * Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/queues/settings.h"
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

/* Deals all the decoded slices whose turn has come. */
void sequencer_advance(struct sequencer *sequencer);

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
