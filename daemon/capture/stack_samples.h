/*
 * Stack samples wait for their sideband, are unwound by a worker, and then go to their threads just
 * ahead of the runs that they may be from. Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* Whether the sequencer must wait for some to be unwound. */
bool stack_samples_are_due(const struct capture *capture);

bool stack_samples_can_unwind(const struct capture *capture);

/* One job. It lets go of the lock meanwhile. */
void stack_samples_unwind(struct capture *capture);

/* Call before posting each run. `horizon` is its buffer's. */
void stack_samples_precede_execution(struct capture *capture, struct thread_queue *queue,
                                     const struct flow_slice *execution, int64_t horizon);

void stack_samples_clear(struct capture *capture);
