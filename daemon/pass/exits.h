/*
 * Keeps a pass's memory flat while threads come and go. A thread that has exited is packed small.
 * When those are too many or too large, the oldest is merged into one queue for all that had its
 * name. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/history/history.h"
#include "daemon/pass/queues/settings.h"
#include "daemon/pass/queues/thread_queues.h"
#include "daemon/pass/sequencer/sequencer.h"

struct exits;

/* Its pointers must outlive the exits. */
struct exits_setup {
    const struct pass_settings *settings;
    struct machine *machine;
    struct sequencer *sequencer;
    struct thread_queues *threads;
    struct history *history;
    struct pass_counts *counts;
};

struct exits *exits_new(const struct exits_setup *setup);
void exits_free(struct exits *exits);

/* No more trace of the thread is expected. It may be told so more than once. */
void exits_add(struct exits *exits, const struct thread *thread);

bool exits_are_too_many(const struct exits *exits);

/* No query may be reading the threads. */
void exits_merge_oldest(struct exits *exits);
