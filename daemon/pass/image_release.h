/*
 * Releases the machine's idle images, and makes the pass forget their blocks and runs. Its profiles
 * keep every context and count, and lose only the counts of those blocks and their branches.
 *
 * Workers read images without a lock. So hold the pass's lock, and see that the pass has no job in
 * hand and no report, and that no other pass reads its store.
 */
#pragma once

#include "daemon/pass/queues/thread_queues.h"

struct release_setup {
    struct machine *machine;
    const struct stream_queues *streams;
    struct thread_queues *threads;
    bool for_image; /* see releases_choose() */
};

/* Returns the images, or NULL if none could go. */
GPtrArray *image_release_run(const struct release_setup *setup);

/* Frees them. That is slow, so let go of the lock first. It accepts NULL. */
void image_release_finish(GPtrArray *images, struct budget *budget);
