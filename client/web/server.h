/* The HTTP server: it lets requests in and routes them. One thread: the loop's. */
#pragma once

#include "client/live/live.h"

typedef struct server Server;

/* Borrows both. */
Server *server_new(Live *live, const char *token, GError **error);
/* Also hangs up the link, so that no query still refers to a request. */
void server_free(Server *server);

/* On 127.0.0.1. Returns the port, which for 0 is any that is free; or 0 if it failed. */
unsigned server_listen(Server *server, unsigned port, GError **error);
