/*
 * Sends the queue's pieces to the server, one request at a time, paced and cut to fit the limits in
 * server_limits.h. It drops only what the server will not take in any form:
 *
 * - With no answer, or after 401, 403, 408, 429 or 5xx, it tries again when backoff.h says. A piece
 *   that keeps failing while others succeed is dropped after ten tries.
 * - If a request of several pieces fails, each is sent again by itself.
 * - After 400, 413 or 422, one sample of the piece goes alone. If that succeeds, the piece was too
 *   large, and is cut smaller. If not, it is tried with the present time, and then dropped.
 *
 * If the state fails, it ends the loop. Only the event loop's thread may call.
 */
#pragma once

#include "client/forward/poster.h"
#include "client/forward/queue.h"

struct uploader;

/* Borrows the queue. `first_delay` is in seconds, and doubles with each failure. */
struct uploader *uploader_new(struct event_base *base, struct queue *queue,
                              struct poster_target target, double first_delay);

/* The pieces of an unfinished request go back to the queue. */
void uploader_free(struct uploader *uploader);

/* Call when the queue has grown. */
void uploader_wake(struct uploader *uploader);

/*
 * Tries again at once, unless the server asked for a wait. It ends the loop when all is sent, or
 * when the server has accepted nothing for `patience` seconds.
 */
void uploader_drain(struct uploader *uploader, double patience);
