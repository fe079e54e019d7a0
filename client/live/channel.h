/*
 * Drives a connection from libevent: it writes when the socket has room, and hands each message
 * that arrives to a handler. Only the event loop's thread may call.
 */
#pragma once

#include <event2/event.h>

#include "client/rpc/connection.h"

struct channel;

/* They are called only from the loop. */
struct channel_handlers {
    /*
     * The message ends with a NUL, and is valid during the call. Return false if you freed the
     * channel.
     */
    bool (*message)(const char *message, size_t length, void *user_data);
    /* Must free the channel. */
    void (*lost)(const GError *error, void *user_data);
    void *user_data;
};

/* Fails with CONNECTION_ERROR_LOST. */
struct channel *channel_open(struct event_base *base, const char *socket_path,
                             struct channel_handlers handlers, GError **error);
/* Takes ownership of the connected socket. */
struct channel *channel_new(struct event_base *base, int socket_fd,
                            struct channel_handlers handlers);
void channel_free(struct channel *channel);

/* Each borrows the JSON. */
void channel_send(struct channel *channel, const json_t *message);
void channel_call(struct channel *channel, const char *method, json_t *parameters, bool more);

/* Pauses or resumes reading. While it is paused, the daemon sees a slow client. */
void channel_set_reading(struct channel *channel, bool reading);
