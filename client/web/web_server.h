/*
 * The HTTP server of `auxtrace web`. It checks each request's host, method and token, serves the
 * page's files, and passes the rest to the handlers in routes.h. Only the event loop's thread may
 * call.
 */
#pragma once

#include "client/live/live.h"

struct web_server;

/* Borrows both. */
struct web_server *web_server_new(struct live *live, const char *token, GError **error);
/* Also hangs up on the daemon, so that no query still refers to a request. */
void web_server_free(struct web_server *server);

/* Listens on 127.0.0.1, at any free port if `port` is 0. Returns the port, or 0 on failure. */
unsigned web_server_listen(struct web_server *server, unsigned port, GError **error);
