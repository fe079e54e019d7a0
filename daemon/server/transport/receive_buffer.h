/* Cuts what one socket receives into messages, each with its descriptors. For the event loop. */
#pragma once

#include "daemon/server/transport/identity.h"
#include "proto/wire.h"

struct incoming {
    GString *text;
    int fds[WIRE_MAX_FDS];
    unsigned fd_count;
    GError *refusal; /* it went past a limit, and its text is not kept */
    const struct identity *sender;
};

/* Leaves any descriptors that may be slow to close to one of its user's workers. */
void incoming_free(struct incoming *message);

/* For a worker, as closing a file can wait for its file system. */
void incoming_close_descriptors(struct incoming *message);

/* What a client can say in the white space between its messages. */
struct client_signs {
    size_t receipts;
    bool is_in_hurry;
};

struct receive_buffer {
    const struct identity *sender;
    struct incoming *partial;
    GQueue complete;
    bool drops_spaces;         /* before a message; a subscriber may send them for ever */
    struct client_signs signs; /* what those have said */
};

void receive_buffer_clear(struct receive_buffer *buffer);

/* Reads once. Returns false when no more will come. */
bool receive_buffer_read(struct receive_buffer *buffer, int fd, size_t size_limit);

/* Those that have come since the last call. */
struct client_signs receive_buffer_take_signs(struct receive_buffer *buffer);

/* The oldest whole message, for the caller to free; or NULL. */
struct incoming *receive_buffer_take(struct receive_buffer *buffer);
