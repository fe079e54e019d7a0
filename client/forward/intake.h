/* Turns what is new in a poll into pieces in the queue. Only the event loop's thread may call. */
#pragma once

#include "client/forward/baselines.h"

/* All is borrowed. */
struct intake {
    struct baselines *baselines;
    struct queue *queue;
    json_t *tags;
    json_t *parameters; /* of the polls */
    bool picks_by_id;   /* --pid or --tid is given, which misses merged threads */
};

/* Call it within a transaction of the state. With `skips`, it only advances the baselines. */
void intake_take(const struct intake *intake, const struct poll_result *polled, bool skips);
