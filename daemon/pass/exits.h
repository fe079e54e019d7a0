/*
 * Keeps a pass's memory flat while threads come and go. A thread that has exited is packed small.
 * When those are too many or too large, the oldest is merged into one queue for all that had its
 * name. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/queues/settings.h"
#include "daemon/pass/queues/thread_queues.h"
#include "daemon/pass/sequencer/sequencer.h"

struct exits;

struct exits *exits_new(const struct pass_settings *settings, struct sequencer *sequencer,
                        struct thread_queues *threads, struct pass_counts *counts);
void exits_free(struct exits *exits);

/*
 * Retains the item, and with it the thread, for as long as the pass has results of its own for it.
 */
void exits_add(struct exits *exits, struct store_item *exited);

bool exits_are_too_many(const struct exits *exits);

/* No query may be reading the threads. */
void exits_merge_oldest(struct exits *exits);
