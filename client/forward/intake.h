/* Turns what is new in a survey into pieces in the queue. One thread. */
#pragma once

#include "client/forward/baselines.h"

/* All is borrowed. */
struct intake {
    struct baselines *baselines;
    struct queue *queue;
    json_t *tags;
    bool keeps_lines;
    bool picks_by_id; /* so that a thread is left out once it is merged */
};

/* With `skips`, the baselines move on and nothing is queued. Call it within a change of the state.
 */
void intake_take(const struct intake *intake, const struct poll_result *polled, bool skips);
