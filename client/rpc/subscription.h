/*
 * The client's side of Subscribe. The daemon puts each sample on a line of its own, so samples are
 * handed over as text without being parsed. Only the thread that uses the connection may call.
 */
#pragma once

#include "client/base/scanner.h"
#include "client/rpc/connection.h"

/* It is given one sample's JSON, which has no terminator and is valid only during the call. */
typedef void (*subscription_handler)(struct json_span sample, void *user_data);

/* Borrows Subscribe's parameters. Returns once the subscription is in force. */
bool subscription_start(struct connection *connection, json_t *parameters, GError **error);

/*
 * Waits for the next batch, and calls the handler for each sample. After the last batch, *status is
 * the capture's status, for the caller to release; until then it is left alone.
 */
bool subscription_receive(struct connection *connection, subscription_handler handler,
                          void *user_data, json_t **status, GError **error);

/*
 * Tells the daemon that the subscriber is still passing samples on, though it has read none lately.
 * It sends a space, which JSON ignores.
 */
void subscription_keep_alive(struct connection *connection);

/*
 * Like subscription_receive(), for a NUL-terminated message that the caller has already received.
 */
bool subscription_read(const char *message, size_t length, subscription_handler handler,
                       void *user_data, json_t **status, GError **error);
