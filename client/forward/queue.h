/*
 * The pieces that wait to be sent, and the totals of those that were sent or dropped. Only the
 * event loop's thread may call.
 */
#pragma once

#include "client/forward/piece.h"

struct profile_count {
    int64_t profiles;
    int64_t instructions;
};

struct accounts {
    struct profile_count sent;
    struct profile_count dropped;
    struct profile_count kept; /* in the state, for the next start */
    int64_t retries;
};

struct queue {
    struct state *state;
    GQueue pieces; /* in the order in which they will be tried */
    size_t bytes;
    size_t max_bytes;
    struct accounts accounts;
};

/* Borrows the state, and starts with the pieces that are in it. */
void queue_init(struct queue *queue, struct state *state, size_t max_bytes);

/* What is left is kept if the state is a file, and is otherwise dropped. */
struct accounts queue_close(struct queue *queue);

/* Makes a piece of the slice, which goes last. */
void queue_add(struct queue *queue, const struct origin *origin,
               const struct slice_of_profile *slice);

/*
 * Drops the oldest pieces until the rest fit. Those of the latest poll always stay, since otherwise
 * a large profile could never be sent.
 */
void queue_trim(struct queue *queue);

/* A piece that is taken out is the caller's, to give to one of the functions below. */
struct piece *queue_take(struct queue *queue, GList *link);

void queue_put_first(struct queue *queue, struct piece *piece);
void queue_put_last(struct queue *queue, struct piece *piece);

/* Replaces the piece with smaller ones, which go first. `profile` is from piece_read_profile(). */
void queue_split(struct queue *queue, struct piece *piece, const struct profile *profile,
                 struct slice_limits limits);

void queue_settle_sent(struct queue *queue, struct piece *piece);
void queue_settle_dropped(struct queue *queue, struct piece *piece, const char *reason);

/* Counts and logs dropped instructions, which need not have been in the queue. */
void queue_note_missed(struct queue *queue, int64_t instructions, const char *reason);
