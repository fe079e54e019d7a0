/*
 * Stands in for the daemon when a command is limited to some times or CPUs. The daemon gives such a
 * profile only once, as its answer to Observe when the capture closes. This keeps that answer, and
 * serves queries from it over a socket pair. Only the event loop's thread may call.
 */
#pragma once

#include <event2/event.h>

#include "client/session/session.h"

struct observed_capture;

/* Pushes the session's input, if any, and waits until its capture closes. */
struct observed_capture *observed_capture_take(struct session *session, GError **error);
void observed_capture_free(struct observed_capture *observed);

/* Returns a socket that takes GetStatus, GetProfile and GetStacks; or -1, with errno set. */
int observed_capture_connect(struct observed_capture *observed, struct event_base *base);
