/*
 * Queries to a daemon that may come and go. They share one connection and are answered in order. If
 * the connection breaks, those that wait fail, and the next query opens it again. Only the event
 * loop's thread may call.
 */
#pragma once

#include "client/live/channel.h"
#include "client/rpc/reply.h"

struct query_queue;

/* The reply is valid only during the call. */
typedef void (*reply_handler)(const struct reply *reply, void *user_data);

/* Borrows the path. */
struct query_queue *query_queue_new(struct event_base *base, const char *socket_path);
/* Takes ownership of the connected socket. This queue does not reconnect. */
struct query_queue *query_queue_adopt(struct event_base *base, int socket_fd);
/* Fails the queries that wait. Their handlers must not start others. */
void query_queue_free(struct query_queue *queries);

/* Closes the connection until the next query. None may be waiting. A handler may call this. */
void query_queue_hang_up(struct query_queue *queries);

/* Borrows the parameters. The handler is called once, from the loop, in the order of the calls. */
void query_queue_call(struct query_queue *queries, const char *method, json_t *parameters,
                      reply_handler handler, void *user_data);
