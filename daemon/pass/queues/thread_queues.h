/*
 * The last stage of a pass. Each thread has a replayer, and a queue of the steps that the sequencer
 * has dealt to it. A thread with steps is ready, and one worker at a time replays some of them.
 *
 * A thread that has been idle for long gets a job that freezes its call graph.
 *
 * Hold the pass's lock, unless a call says otherwise.
 */
#pragma once

#include "daemon/pass/queues/settings.h"
#include "daemon/pass/queues/stream_queues.h"
#include "daemon/replay/replayer.h"

struct thread_queue;
struct thread_queues;

struct thread_queues *thread_queues_new(struct stream_queues *streams, struct pass_counts *counts,
                                        struct store *store, const struct pass_settings *settings);
void thread_queues_free(struct thread_queues *threads);

/* What the threads' profiles refer to. */
struct links *thread_queues_links(const struct thread_queues *threads);

/* Takes what the step owns. `source` is the chunk that its flow is in, or NULL. */
void thread_queues_post(struct thread_queues *threads, const struct thread *thread,
                        const struct step *step, struct queued_chunk *source);

/*
 * For a pass that starts at a checkpoint. The thread goes on from `saved`, which this retains, and
 * keeps its number. It costs little until it has a step.
 */
void thread_queues_resume(struct thread_queues *threads, const struct thread *thread,
                          struct saved_replay *saved, uint64_t number);

/* The highest number that a thread has had, which a checkpoint keeps. */
uint64_t thread_queues_last_number(const struct thread_queues *threads);
void thread_queues_number_after(struct thread_queues *threads, uint64_t last_number);

/* Retains the thread's newest stack sample, to show if no trace gives it a stack. */
void thread_queues_note_sample(struct thread_queues *threads, struct unwound *sample);

/* These post STEP_END, unless that was the last thing posted. The first is false if it was told
 * before. */
bool thread_queues_note_exit(struct thread_queues *threads, struct thread_queue *queue);
void thread_queues_end_all(struct thread_queues *threads);

/* How many steps have yet to be replayed, and how many threads wait for a worker. */
size_t thread_queues_count_steps(const struct thread_queues *threads);
guint thread_queues_count_ready(const struct thread_queues *threads);

/* Makes ready the threads whose samples were dropped, so that they can try to say so. */
void thread_queues_send_notices(struct thread_queues *threads);

/* Makes ready the threads whose profiles are too large for the budget, so that they shrink. */
void thread_queues_shrink_largest(struct thread_queues *threads);

/*
 * The ready thread that the calling worker should replay, or NULL. It prefers one whose flow that
 * worker decoded. With `only_own`, it does not settle for another, unless many are ready.
 */
struct thread_queue *thread_queues_choose(const struct thread_queues *threads, bool only_own);

/* `track` in the interface file: from 1, in the order of their first steps. A merged one has 0. */
uint64_t thread_queue_number(const struct thread_queue *queue);

/* Its fields are private. */
struct replay_job {
    const struct thread_queues *threads; /* of which it reads only what never changes */
    struct thread_queue *queue;
    GQueue steps;
    guint steps_done;
    bool freezes;
    struct replay_totals totals; /* at its end */
};

/* A job takes these three. The middle one does the work, and must not have the pass's lock. */
struct replay_job thread_queues_begin_job(struct thread_queues *threads,
                                          struct thread_queue *queue);
void replay_job_run(struct replay_job *job, const struct replay_consumers *consumers);
void thread_queues_end_job(struct thread_queues *threads, struct replay_job *job);

/* About how much of the budget's profile bytes they hold. It looks at every thread. */
size_t thread_queues_profile_bytes(const struct thread_queues *threads);

/* The next few are for threads that have exited: see exits.h. */

/* What the profiles of those that have not been merged take. */
size_t thread_queues_exited_bytes(const struct thread_queues *threads);
size_t thread_queue_exited_bytes(const struct thread_queue *queue); /* its part of that */

/* NULL if nothing has been posted to the thread. */
struct thread_queue *thread_queues_find(const struct thread_queues *threads,
                                        const struct thread *thread);

/* A queue that belongs to no thread, and that others can be merged into. */
struct thread_queue *thread_queues_add_merged(struct thread_queues *threads,
                                              struct thread_names names);

/* Whether it has steps, or a worker has it. The merge and the removal below need idle queues. */
bool thread_queue_is_busy(const struct thread_queue *queue);
bool thread_queue_has_results(const struct thread_queue *queue);
int64_t thread_queue_time(const struct thread_queue *queue); /* of its last instruction */

void thread_queues_merge(struct thread_queues *threads, struct thread_queue *queue,
                         struct thread_queue *into);

/* Call after some merges. It leaves most of their work to jobs. */
void thread_queues_finish_merges(struct thread_queues *threads);

void thread_queues_remove(struct thread_queues *threads, struct thread_queue *queue);

/* These two are for image_release.h, and need what it needs. */

/* Adds to one set the flows that have yet to be replayed, and to the other each needed dso. */
void thread_queues_list_needs(const struct thread_queues *threads, GHashTable *flows,
                              GHashTable *dsos);

/* Forgets the blocks and runs of the set's dsos. */
void thread_queues_forget_code(struct thread_queues *threads, GHashTable *dsos);

/* A thread as a query finds it. */
struct listed_thread {
    const struct thread *thread;
    struct thread_names names; /* its newest, or its last within the pass's scope */
    uint64_t instructions;
    struct unwound *last_sample; /* or NULL */
    struct thread_queue *queue;
};

/* A new array of the threads that have run or been sampled, by tid, and then the merged ones. */
GArray *thread_queues_list(const struct thread_queues *threads);

/* At most how long that array would be. */
size_t thread_queues_count(const struct thread_queues *threads);

/*
 * For a query, which must not have the pass's lock. These wait for any job on the thread, and hold
 * its lock only to copy. See replayer.h for what they give.
 */
struct saved_stack thread_queue_copy_stack(struct thread_queue *queue);
struct thread_profile *thread_queue_copy_profile(struct thread_queue *queue, bool with_links);
struct thread_profile *thread_queue_copy_changes(struct thread_queue *queue, uint64_t bookmark,
                                                 bool with_links);
void thread_queue_drop_bookmark(struct thread_queue *queue, uint64_t bookmark);
