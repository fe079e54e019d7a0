/*
 * A poll asks the daemon for the status of its captures, and then for the profile of each one that
 * may have changed. Its result is how those captures stood at that time. interval.h works out what
 * was decoded between two results.
 *
 * Polls run on the event loop's thread. Results and their captures are reference-counted, and a
 * capture that did not change is shared with the earlier result. Any thread may read, retain or
 * release them.
 */
#pragma once

#include "client/live/query_queue.h"
#include "client/profile/raw_profile.h"

struct polled_capture {
    json_t *status;
    json_t *naming; /* the naming that the profile was requested with, or NULL */
    json_t *comms;  /* the thread names that an interval is to keep, or NULL for all */
    struct raw_profile *profile;
};

/* Takes ownership of what the fields point to. */
struct polled_capture *polled_capture_new(struct polled_capture fields);
struct polled_capture *polled_capture_retain(struct polled_capture *capture);
void polled_capture_release(struct polled_capture *capture);

/* False for NULL. */
bool polled_capture_is_closed(const struct polled_capture *capture);

/* Whether this is the capture of that status. Captures of two daemons are never the same. */
bool polled_capture_matches(const struct polled_capture *capture, const json_t *status);

struct poll_result {
    struct polled_capture **captures; /* oldest first */
    size_t count;
};

/* A new result is empty. The retain and release functions accept NULL. */
struct poll_result *poll_result_new(void);
struct poll_result *poll_result_retain(struct poll_result *result);
void poll_result_release(struct poll_result *result);
typedef struct poll_result PollResult;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PollResult, poll_result_release)

/* Retains the capture. Only for a result that is not shared yet. */
void poll_result_add(struct poll_result *result, struct polled_capture *capture);

/* The capture of this status, or NULL. The result may be NULL. */
struct polled_capture *poll_result_find(const struct poll_result *result, const json_t *status);

/* A new array of its statuses. */
json_t *poll_result_statuses(const struct poll_result *result);

/* What a poll is to fetch. Everything here is borrowed. */
struct poll_request {
    /*
     * As for GetProfile, except that a capture's name means all captures of that name. Otherwise
     * the end of one would be missed when the next starts.
     */
    json_t *parameters;
    struct poll_result *earlier; /* or NULL. A capture that had closed in it is not fetched again */
    bool only_closed;            /* open captures stay as they are in `earlier`, or are left out */
    /*
     * A thread that is renamed can drop out of a filter on comms, and all its counts with it. With
     * this set, threads of all names are fetched, and the filter is applied to each interval
     * instead.
     */
    bool filters_names_later;
    bool keeps_text; /* keep each profile's JSON */
    /*
     * If this is given, it is called for a capture that is too large to fetch, and that capture
     * stays as it was.
     */
    void (*on_too_large)(const json_t *status, const GError *error, void *user_data);
};

/* It borrows the result or, if the poll failed, the error. */
typedef void (*poll_handler)(struct poll_result *result, const GError *error, void *user_data);

/* The handler is called once, from the loop. */
void poll_result_fetch(struct query_queue *queries, struct poll_request request,
                       poll_handler handler, void *user_data);
