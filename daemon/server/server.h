/* The daemon as a service: its start, its signals and timers, and its end. For the main thread. */
#pragma once

#include "daemon/config/config.h"

/*
 * Serves until SIGTERM or, given connected sockets, only those and until they close. Takes the
 * configuration and the sockets; borrows its source, to read it again on SIGHUP.
 */
bool server_run(struct config *config, const struct config_source *source, const int *sockets,
                size_t socket_count, GError **error);
