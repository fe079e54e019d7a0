/* The listening socket: systemd's, or else one made here. For the event loop. */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <sys/types.h>

struct listener;

/* Replaces a stale socket at the path, but not a live one. `on_accept` takes each new socket. */
struct listener *listener_new(struct event_base *loop, const char *path, mode_t mode,
                              void (*on_accept)(void *user_data, int fd), void *user_data,
                              GError **error);

/* Removes the socket if it was made here. */
void listener_free(struct listener *listener);

/* Tells a client why it is not served, and closes the socket. */
void listener_turn_away(int fd, const char *reason);
