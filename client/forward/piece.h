/*
 * A piece is one profile for the server. It stays in the state until it is settled, which means
 * sent or dropped. Pyroscope files profiles by series, which is their set of labels, and by time.
 * Only the event loop's thread may call.
 */
#pragma once

#include "client/forward/server_limits.h"
#include "client/forward/slices.h"
#include "client/forward/state.h"

/* What the pieces of one profile share. */
struct origin {
    json_t *labels; /* of the series */
    int64_t time;   /* nanoseconds since 1970 */
    int64_t duration;
    int64_t taken; /* when it came from the daemon */
};

struct piece {
    int64_t id;
    char *uuid;
    struct origin origin; /* a copy, with a time that no other piece of its series has */
    int64_t series;       /* a number for its labels */
    int64_t instructions;
    GBytes *profile;
    /*
     * The piece was sent without a clear answer, so the server may have stored it. It must then be
     * resent unchanged, because the server recognises a repeat only by its series and time.
     */
    bool is_in_doubt;
    int64_t doubted_since; /* seconds since 1970 */

    /* These belong to the uploader, and are not stored. */
    bool was_in_doubt;  /* before the request that is under way */
    bool goes_alone;    /* a shared request failed, and this piece may have been the cause */
    unsigned throttles; /* 429s in a row */
    unsigned lone_failures;
    int64_t failed_after; /* the uploader's count of successes at its last failure; or -1 */
};

/* Adds it to the state. It borrows both arguments. */
struct piece *piece_new(struct state *state, const struct origin *origin,
                        const struct slice_of_profile *slice);

/* Appends those that are in the state, oldest first. */
void piece_load_all(struct state *state, GQueue *pieces);

/* Both free it. The first also takes it out of the state. */
void piece_remove(struct state *state, struct piece *piece);
void piece_free(struct piece *piece);

/* NULL if it is damaged. */
struct profile *piece_read_profile(const struct piece *piece);

void piece_set_doubt(struct state *state, struct piece *piece, bool is_in_doubt);

/* In seconds, and negative for the future. */
double piece_age(const struct piece *piece);

/* Whether it may be given a new time: it is over a minute from now, and is not in doubt. */
bool piece_can_redate(const struct piece *piece);

/* Whether it can be redated, and this server is known to refuse its time. */
bool piece_must_redate(const struct piece *piece, const struct server_limits *limits);

/* For a time that the server does not take: dates it now, and puts the true hour in a label. */
void piece_redate(struct state *state, struct piece *piece);
