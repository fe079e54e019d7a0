/*
 * Gets the captures that a call is about ready for its answer. Where the call needs history, that
 * is a view of each, which has decoded the span. Otherwise it is the capture itself. Any clips
 * among them must be awake. For the event loop.
 */
#pragma once

#include "daemon/server/captures/capture_list.h"

/* Its owner zeroes it, sets the first part, and keeps it until span_query_clear(). */
struct span_query {
    struct span_choice span;
    GHashTable *cpus;              /* borrowed; NULL for all */
    struct subscriber *subscriber; /* borrowed; or NULL */

    /*
     * It waits for a span to be decoded, and for a capture that needs a view to be opened. It also
     * decodes trace that is only kept.
     */
    bool waits;
    bool wants_open;     /* a name means the open capture of that name, or else the next */
    bool ends_at_close;  /* and no sooner; it then fails unless the history has all that it needs */
    bool needs_view_ids; /* for capture_list_add_view() */

    /* Optional. Every span has been accepted, and the subscriber has had nothing yet. */
    void (*on_start)(struct span_query *query, bool is_waiting);
    /* Called once, unless it is cleared first. It takes any error, and may clear the query. */
    void (*on_end)(struct span_query *query, GError *error);

    /* The rest is private. */
    struct capture_listener listener;
    struct capture_list *captures;
    const struct peer *peer;
    GPtrArray *parts;
    bool is_listening;
    bool has_started;
    bool is_charged;
};

/* Whether it needs a view of every capture. */
bool span_query_needs_history(const struct span_query *query);

/* Both callbacks may be called before it returns. The names among the choices must outlast it. */
void span_query_start(struct span_query *query, struct capture_list *captures,
                      const struct peer *peer, const GArray *choices);

/* It may be called for one that was never started. */
void span_query_clear(struct span_query *query);

/* It ends with what has been decoded so far. This may call `on_end`. */
void span_query_hurry(struct span_query *query);

/* Call when its subscriber is no longer behind. */
void span_query_wake(const struct span_query *query);

/*
 * Once it has ended without an error, these give what to answer from, and the capture that that is
 * a view of. Both may be the same. Any one thread may call.
 */
guint span_query_count(const struct span_query *query);
struct capture *span_query_result(const struct span_query *query, guint index);
struct capture *span_query_source(const struct span_query *query, guint index);
