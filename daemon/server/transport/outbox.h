/*
 * What is to be written to one socket. Whoever adds a message writes it if the socket has room,
 * while it is still in that core's cache; the event loop writes the rest.
 * Any thread may call, unless it says otherwise.
 */
#pragma once

#include "daemon/server/transport/mailbox.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct outbox;

struct outgoing {
    const char *bytes;
    size_t size;
    /* Called once, on any thread, when it is written or never will be. Must not use the outbox. */
    void (*done)(void *context, bool written);
    void *context;
};

/* For the event loop, which calls `on_empty` when it has written or dropped all that was left. */
struct outbox *outbox_new(struct event_base *loop, struct mailbox *mailbox, int fd,
                          void (*on_empty)(void *), void *context);

/* For the event loop. Drops what is left, stops using the socket, and gives up one reference. */
void outbox_close(struct outbox *outbox);

struct outbox *outbox_retain(struct outbox *outbox);
void outbox_release(struct outbox *outbox);

void outbox_add(struct outbox *outbox, const struct outgoing *message);

bool outbox_is_empty(struct outbox *outbox);

/* How many microseconds the socket has refused what is waiting; 0 if nothing is. */
int64_t outbox_stalled_for(struct outbox *outbox);
