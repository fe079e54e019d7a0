/*
 * Has a forked child start from its parent's frames. The parent's runs are cut where it forks, so
 * its stack is copied between two of them. Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* Call before posting each run. Without the trace's own times, a fork cannot be placed in it. */
void forks_precede_run(struct capture *capture, struct track *track, const struct flow_slice *slice,
                       bool has_own_times);
