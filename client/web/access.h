/*
 * Who may see the dashboard. Every user of the machine can reach its port, and so can web pages in
 * their browsers.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * Returns a new random token. With a path, it returns the token in that file, which is created if
 * it is absent.
 */
char *access_token(const char *path, GError **error);

/* The time taken does not depend on where the two differ. `offered` may be NULL. */
bool access_token_matches(const char *token, const char *offered);

/*
 * Whether a Host header names this machine's loopback. Any other name may belong to a web site that
 * has pointed it at 127.0.0.1. The port is not checked, since ssh may forward another.
 */
bool access_host_is_local(const char *host);
