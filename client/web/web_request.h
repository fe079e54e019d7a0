/* An HTTP request that has passed the server's checks. Only the event loop's thread may call. */
#pragma once

#include "client/live/live.h"
#include "client/web/encoder.h"
#include "client/web/pages.h"
#include "client/web/response.h"

/* It is valid during the route's handler. `http` stays valid until it is answered. */
struct web_request {
    struct evhttp_request *http;
    GHashTable *query;
    struct live *live;
    struct encoder *encoder; /* for downloads */
    struct encoder *page_encoder;
    struct pages *pages;
    GQueue *held; /* of struct held_request */
};

/*
 * A request that stays open while it waits for something other than a query's answer. The server
 * keeps a list of them, so that it can end them when it stops.
 */
struct held_request {
    GList place;
    void (*end)(struct held_request *held); /* must unlink `place` from the queue */
};

/*
 * Holds the request. If too many are held already, this answers it with an error and returns false.
 */
bool web_request_hold(const struct web_request *request, struct held_request *held,
                      void (*end)(struct held_request *));

const char *web_request_value(const struct web_request *request, const char *name);

/*
 * Returns new parameters for the daemon: the command line's capture, filter and naming, overridden
 * by the URL's query.
 */
json_t *web_request_selection(const struct web_request *request, GError **error);

/* It borrows an array of statuses or, if there is none, the error. */
typedef void (*statuses_handler)(json_t *statuses, const GError *error, void *user_data);

/*
 * Asks for the statuses of a selection's captures. A capture that does not exist is not an error.
 */
void web_request_statuses(struct query_queue *queries, const json_t *selection,
                          statuses_handler handler, void *user_data);
