/*
 * A survey is how the daemon's captures stood at one time: a JSON array with an object
 * {"status": CaptureStatus, "profile": Profile} for each, oldest first. Profiles are packed as in
 * column.h. It is taken on the loop's thread; then it does not change, and any thread may read it.
 */
#pragma once

#include "client/live/link.h"

/* Is lent a survey, or else the error. */
typedef void (*survey_handler)(json_t *survey, const GError *error, void *context);

/*
 * `parameters` are GetProfile's, but a capture's name takes all of that name, so that the end of
 * one is not missed when the next starts. A capture that had closed in `earlier`, which may be
 * NULL, is not fetched again. Borrows both. The handler is called once, from the loop.
 */
void survey_take(Link *link, json_t *parameters, json_t *earlier, survey_handler handler,
                 void *context);

/* The entry for the capture of this status, or NULL. Captures of two daemons are never the same. */
json_t *survey_find(const json_t *survey, const json_t *status);
