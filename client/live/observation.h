/*
 * Stands in for the daemon when a command is limited to some times or CPUs. The daemon gives that
 * profile once, as the capture closes, and this answers queries from it. One thread: the loop's.
 */
#pragma once

#include <event2/event.h>

#include "client/session/session.h"

struct observation;

/* Pushes the session's input, if any, and waits until its capture closes. */
struct observation *observation_take(struct session *session, GError **error);
void observation_free(struct observation *observation);

/* Returns a socket that takes GetStatus, GetProfile and GetStacks; or -1, with errno set. */
int observation_connect(struct observation *observation, struct event_base *base);
