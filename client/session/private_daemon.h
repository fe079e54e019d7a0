/*
 * The daemon that -i starts. It serves two connections, one for pushing and one for queries, and
 * exits when both have closed. One thread at a time may call.
 */
#pragma once

#include <sys/types.h>

#include "client/rpc/connection.h"

struct private_daemon {
    pid_t pid;
    struct connection *connections[2];
};

/* workers and decoder are passed on as options, unless they are NULL. */
bool private_daemon_start(struct private_daemon *daemon, const char *workers, const char *decoder,
                          bool keeps_history, GError **error);

/* Frees the connections and waits for the daemon. Fails if it did not end well. */
bool private_daemon_stop(struct private_daemon *daemon, GError **error);
