/*
 * Decides what a capture's workers do next. Replay comes before decoding, which runs only a
 * bounded way ahead, so waiting work stays in its smallest form: raw trace.
 * Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* Call after any change that may let work go on. */
void scheduler_advance(struct capture *capture);

/* Goes on with what has come so far, as if the watermarks had passed it. */
void scheduler_stop_waiting(struct capture *capture);

/* Has the threads whose samples were dropped try to say so. */
void scheduler_send_notices(struct capture *capture);

/* Whether as much trace is queued as may be. */
bool scheduler_is_full(const struct capture *capture);

struct capture_progress scheduler_progress(const struct capture *capture);
