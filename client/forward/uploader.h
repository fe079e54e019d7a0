/*
 * Sends a queue's pieces to the server, a request at a time and within its limits. It tries again
 * after a failure that may pass, and drops only what the server will not take in any form. If the
 * state fails, it ends the loop. One thread: the event loop's.
 */
#pragma once

#include "client/forward/poster.h"
#include "client/forward/queue.h"

struct uploader;

/* Borrows the queue. `first_delay` is in seconds, and doubles with each failure. */
struct uploader *uploader_new(struct event_base *base, struct queue *queue,
                              struct poster_target target, double first_delay);

/* What it has in hand goes back to the queue. */
void uploader_free(struct uploader *uploader);

/* Call when the queue has grown. */
void uploader_wake(struct uploader *uploader);

/*
 * Tries again at once, unless the server asked for a wait. It ends the loop when all is sent, or
 * when the server has taken nothing for so many seconds.
 */
void uploader_drain(struct uploader *uploader, double patience);
