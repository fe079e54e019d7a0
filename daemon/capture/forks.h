/*
 * Has a forked child start from its parent's frames. The parent's runs are cut where it forks, so
 * its stack is copied between two of them. Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* Whether its next run would start from its parent's frames. */
bool forks_may_inherit(const struct thread_queue *queue);

/* Call before posting each run. Without the trace's own times, a fork cannot be placed in it. */
void forks_precede_execution(struct capture *capture, struct thread_queue *queue,
                             const struct chunk *chunk, const struct flow_slice *slice);
