/*
 * The pieces that share one request, so that a machine with many services need not wait for an
 * answer to each. Pyroscope stores or refuses each of them separately. Only the event loop's thread
 * may call.
 */
#pragma once

#include "client/forward/backoff.h"
#include "client/forward/queue.h"
#include "client/forward/server_limits.h"

/*
 * It starts zeroed. Its pieces are out of the queue, and the uploader must settle or return them.
 */
struct upload_batch {
    GQueue pieces;
    json_t *series;
    int64_t bytes;
};

void upload_batch_clear(struct upload_batch *batch);

/* Starts anew with one piece. `profile` is what piece_read_profile() gave for it. */
void upload_batch_start(struct upload_batch *batch, struct piece *piece,
                        const struct profile *profile);

/* Adds pieces that are due, and can go as they are, while there is room. */
void upload_batch_fill(struct upload_batch *batch, struct queue *queue,
                       const struct backoff *backoff, const struct server_limits *limits);

/*
 * Returns the request's body. Marks the pieces as in doubt, in case this process is killed before
 * the answer.
 */
GBytes *upload_batch_seal(struct upload_batch *batch, struct state *state);

/*
 * Works out which pieces the server may have stored despite the failure, and leaves those in doubt.
 */
void upload_batch_note_failure(struct upload_batch *batch, struct state *state,
                               const struct outcome *outcome);
