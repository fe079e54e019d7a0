/*
 * What top, web and forward have in common: a libevent loop, and two queues of queries. The queries
 * go to the running daemon, or to a private one. Only the event
 * loop's thread may call.
 */
#pragma once

#include "client/live/query_queue.h"
#include "client/session/session.h"

struct live {
    const struct options *options;
    struct event_base *base;
    struct query_queue *queries;
    struct query_queue *slow_queries; /* for queries that the others should not wait behind */
    const char *socket_path;          /* NULL unless a running daemon answers about the present */
    json_t *selection;                /* the capture, filter and naming of the command line */

    /* Optional. It handles SIGINT, SIGTERM and SIGHUP, which otherwise end the loop. */
    void (*on_stop)(void *user_data);
    void *user_data;

    struct session *session;

    struct event *signals[3];
    GQueue lent_queues;
    GQueue spare_queues;
};

/*
 * Sets all this up, and calls the body, which runs the loop. The daemon need not be there yet. With
 * -i, or with a filter that needs history, the capture is decoded first.
 */
bool live_run(const struct options *options,
              bool (*body)(struct live *live, struct output *output, GError **error),
              struct output *output, GError **error);

/*
 * A queue for a series of polls, which has its own bookmarks in the daemon. Giving it back removes
 * those. No query may be waiting then, but a handler may do it.
 */
struct query_queue *live_borrow_queue(struct live *live);
void live_return_queue(struct live *live, struct query_queue *queries);

/*
 * Closes all queues, and fails the queries that wait in them. Call it before their user data is
 * freed.
 */
void live_hang_up(struct live *live);

void live_end_after(struct live *live, double seconds);

/* Reads an option in seconds, such as 0.5. Leaves *value alone if text is NULL. */
bool live_parse_seconds(const char *name, const char *text, double most, double *value,
                        GError **error);

void live_set_timer(struct event *timer, double seconds);

/* Monotonic time, in seconds. */
double live_now(void);
