/* POSTs JSON to one address with libcurl, a request at a time. One thread: the event loop's. */
#pragma once

#include <event2/event.h>
#include <glib.h>

typedef struct poster Poster;

/* The strings are borrowed, and all but the first may be NULL. */
struct destination {
    const char *url;
    const char *credentials_path; /* read for each request, so that they can be changed */
    const char *ca_path;
    double timeout_seconds;
};

/* Valid during the handler's call. */
struct outcome {
    long status;      /* HTTP's, or 0 if there was none */
    double wait;      /* the seconds of a Retry-After, or 0 */
    const char *text; /* for people */
};

typedef void (*outcome_handler)(const struct outcome *outcome, void *context);

/* `base` with the path added, for the caller to free. Errors are in G_OPTION_ERROR's domain. */
char *poster_make_url(const char *base, const char *path, GError **error);

Poster *poster_new(struct event_base *base, struct destination destination, outcome_handler handler,
                   void *context);
/* Abandons a request that is under way. */
void poster_free(Poster *poster);

/* Borrows the body until the handler is called, which may be before this returns. */
void poster_send(Poster *poster, GBytes *body);
