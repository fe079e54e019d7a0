/*
 * Decides when to try again after a failure that may be temporary. The delay doubles up to a
 * minute, and each wait is a random 50% to 100% of it. A Retry-After of up to ten minutes is
 * obeyed. A series (see piece.h) that fails while others succeed has its own delay, and does not
 * hold them up. Times are those of live_now(). Only the event loop's thread may call.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "client/forward/poster.h"

struct backoff;

/* The delay, in seconds, doubles with each failure in a row. */
struct backoff *backoff_new(double first_delay);
void backoff_free(struct backoff *backoff);

/* Returns whether the server as a whole had been failing. */
bool backoff_note_success(struct backoff *backoff, int64_t series);

/* Returns how long that series now waits. With `is_brief`, the delay does not double. */
double backoff_note_failure(struct backoff *backoff, int64_t series, const struct outcome *outcome,
                            bool is_brief);

bool backoff_is_failing(const struct backoff *backoff);

/* When the series may be tried. */
double backoff_due(const struct backoff *backoff, int64_t series);

/* Starts from the first delay again. A wait that the server asked for stays. */
void backoff_reset(struct backoff *backoff);
