/*
 * A poll asks the daemon for the status of its captures, and then for a reading of each one that
 * may have changed. A reading is a Profile of the protocol. It has what the capture has counted
 * since the earlier poll or else, if the daemon cannot tell that, all that it has counted.
 *
 * Pass a result as the next poll's `earlier` only if its readings have been used. With an older
 * one, the next readings are whole, so nothing is ever missed. Only the event loop's thread may
 * call.
 */
#pragma once

#include "client/live/query_queue.h"

struct polled_capture {
    json_t *status;
    int64_t bookmark; /* from GetChanges; with 0, the next reading is whole */
    char *reading;    /* as JSON; NULL if there is none in this poll */
    bool is_whole;
};

/* False for NULL. */
bool polled_capture_is_closed(const struct polled_capture *capture);

/* Whether two statuses are of one capture. Captures of two daemons are never the same. */
bool poll_is_same_capture(const json_t *status, const json_t *other);

struct poll_result {
    struct polled_capture *captures; /* oldest first */
    size_t count;
};

/* A new result is empty. Freeing accepts NULL. */
struct poll_result *poll_result_new(void);
void poll_result_free(struct poll_result *result);
typedef struct poll_result PollResult;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PollResult, poll_result_free)

/* Adds a capture with no reading. It retains the status. */
void poll_result_add(struct poll_result *result, json_t *status, int64_t bookmark);

/* The capture of this status, or NULL. The result may be NULL. */
struct polled_capture *poll_result_find(const struct poll_result *result, const json_t *status);

/* A new array of its statuses. */
json_t *poll_result_statuses(const struct poll_result *result);

/* What a poll is to fetch. Everything here is borrowed, for the call alone. */
struct poll_request {
    /*
     * As for GetProfile, except that a capture's name means all captures of that name. Otherwise
     * the end of one would be missed when the next starts.
     */
    json_t *parameters;
    const struct poll_result *earlier; /* or NULL. A capture that had closed is not read again */
    bool only_closed;   /* open captures stay as they are in `earlier`, or are left out */
    bool from_now;      /* only set bookmarks; a capture that can have none gets a whole reading */
    bool is_last;       /* no poll will follow, so the daemon need keep no bookmarks */
    bool lists_threads; /* in the statuses, which there can be thousands of */
    /*
     * A thread that is renamed can drop out of a filter on comms, and all its counts with it. With
     * this set, threads of all names are read, for interval_finish() to pick from.
     */
    bool filters_names_later;
    /*
     * If this is given, it is called for a capture that is too large to fetch, and that capture
     * stays as it was.
     */
    void (*on_too_large)(const json_t *status, const GError *error, void *user_data);
};

/* It takes the result or, if the poll failed, borrows the error. */
typedef void (*poll_handler)(struct poll_result *result, const GError *error, void *user_data);

/*
 * The handler is called once, from the loop. A connection has one bookmark in each capture, so each
 * series of polls needs a queue of its own.
 */
void poll_result_fetch(struct query_queue *queries, struct poll_request request,
                       poll_handler handler, void *user_data);
