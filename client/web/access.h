/* Who may see the dashboard. Every user of the machine can reach its port, and so can web pages. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* A new random token or, with a path, the one in that file, which is made if it is absent. */
char *access_token(const char *path, GError **error);

/* Takes the same time wherever they differ. `offered` may be NULL. */
bool access_token_matches(const char *token, const char *offered);

/*
 * Whether a Host header names this machine's loopback. Any other name may be a web site's, pointed
 * at 127.0.0.1. The port is not checked, since ssh may forward another.
 */
bool access_host_is_local(const char *host);
