/*
 * POSTs JSON to one address with libcurl, one request at a time. Only the event loop's thread may
 * call.
 */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <stdbool.h>

struct poster;

/* The strings are borrowed, and all but the first may be NULL. */
struct poster_target {
    const char *url;
    const char *credentials_path; /* read for each request, so that they can be rotated */
    const char *ca_path;
    double timeout_seconds;
};

enum {
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_TIMEOUT = 408,
    HTTP_TOO_LARGE = 413,
    HTTP_UNPROCESSABLE = 422,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
};

/* Valid during the handler's call. */
struct outcome {
    long status;       /* HTTP's, or 0 if there was none */
    bool was_sent;     /* the server may have had the request */
    double wait;       /* the seconds of a Retry-After, or 0 */
    const char *text;  /* for people */
    const char *reply; /* the start of the response's body */
};

typedef void (*outcome_handler)(const struct outcome *outcome, void *user_data);

/* `base` with the path added, for the caller to free. Errors are in G_OPTION_ERROR's domain. */
char *poster_make_url(const char *base, const char *path, GError **error);

struct poster *poster_new(struct event_base *base, struct poster_target target,
                          outcome_handler handler, void *user_data);
/* Abandons a request that is under way. */
void poster_free(struct poster *poster);

/* Borrows the body until the handler is called, which may be before this returns. */
void poster_send(struct poster *poster, GBytes *body);
