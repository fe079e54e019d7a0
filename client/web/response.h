/* The ways to answer an HTTP request. Only the event loop's thread may call. */
#pragma once

#include <event2/http.h>
#include <glib.h>

enum {
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_GONE = 410,
    HTTP_UNPROCESSABLE = 422,
    HTTP_BAD_GATEWAY = 502,
};

void response_header(struct evhttp_request *http, const char *name, const char *value);
void response_send(struct evhttp_request *http, const char *type, const void *bytes, size_t size);
void response_text(struct evhttp_request *http, int status, const char *text);

/* Answers with the HTTP status that suits the error. */
void response_error(struct evhttp_request *http, const GError *error);
