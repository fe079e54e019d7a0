/*
 * A survey is how the daemon's captures stood at one time: a JSON array with an object
 * {"status": CaptureStatus, "profile": Profile, "naming": ?Naming, "comms": ?[]string} for each,
 * oldest first. Profiles are packed as in column.h. It is taken on the loop's thread; then it does
 * not change, and any thread may read it.
 */
#pragma once

#include "client/live/query_queue.h"

/* Is lent a survey, or else the error. */
typedef void (*poll_handler)(json_t *polled, const GError *error, void *user_data);

/* All is borrowed. */
struct poll_order {
    /*
     * GetProfile's, but a capture's name takes all of that name, so that the end of one is not
     * missed when the next starts.
     */
    json_t *parameters;
    json_t *earlier;  /* or NULL. A capture that had closed in it is not fetched again */
    bool only_closed; /* the others stay as they are in `earlier`, or are left out */
    /*
     * A thread that is renamed would leave a filter of names with all its counts. With this, all
     * names are fetched, and "comms" has those that an interval is to keep.
     */
    bool filters_names_later;
    /* If given, a capture that is too large to fetch stays as it was, and this is told. */
    void (*on_too_large)(const json_t *status, const GError *error, void *user_data);
};

/* The handler is called once, from the loop. */
void poll_result_fetch(struct query_queue *queries, struct poll_order order, poll_handler handler,
                       void *user_data);

/* The entry for the capture of this status, or NULL. Captures of two daemons are never the same. */
json_t *poll_result_find(const json_t *polled, const json_t *status);

/* False for NULL. */
bool polled_capture_is_closed(const json_t *entry);

/* A new array of its statuses. */
json_t *poll_result_statuses(const json_t *polled);
