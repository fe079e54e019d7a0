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

struct send_queue;

struct outgoing {
    const char *bytes;
    size_t size;
    /* Called once, on any thread, when it is written or never will be. Must not use the queue. */
    void (*done)(void *user_data, bool written);
    void *user_data;
    const int *fd; /* a borrowed descriptor to pass with the bytes, if the kernel will; or NULL */
};

/* For the event loop, which calls `on_empty` when it has written or dropped all that was left. */
struct send_queue *send_queue_new(struct event_base *loop, struct mailbox *mailbox, int fd,
                                  void (*on_empty)(void *), void *user_data);

/* For the event loop. Drops what is left, stops using the socket, and gives up one reference. */
void send_queue_close(struct send_queue *queue);

struct send_queue *send_queue_retain(struct send_queue *queue);
void send_queue_release(struct send_queue *queue);

void send_queue_add(struct send_queue *queue, const struct outgoing *message);

bool send_queue_is_empty(struct send_queue *queue);

/* How many microseconds the socket has refused what is waiting; 0 if nothing is. */
int64_t send_queue_stalled_for(struct send_queue *queue);
