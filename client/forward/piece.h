/* One profile for the server, which is in the state until it is settled. One thread. */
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
    struct origin origin; /* its own, with a time that no other piece of its series has */
    int64_t series;       /* a number for its labels */
    int64_t instructions;
    GBytes *profile;
    /* The server may have stored it. It notices a repeat only if series and time are the same. */
    bool is_in_doubt;
    int64_t doubted_since; /* seconds since 1970 */

    /* These are the outbox's, and are not stored. */
    bool was_in_doubt;  /* before the request that is under way */
    bool goes_alone;    /* a request that it shared has failed, and it may have been the cause */
    unsigned throttles; /* 429s in a row */
    unsigned lone_failures;
    int64_t failed_after; /* so many successes; -1 if it has not failed */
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

/* Whether a server may refuse its time, and cannot have stored it under that time. */
bool piece_can_redate(const struct piece *piece);

/* Whether it can be, and this server is known to refuse its time. */
bool piece_must_redate(const struct piece *piece, const struct server_limits *limits);

/* For a time that the server does not take: dates it now, and puts the true hour in a label. */
void piece_redate(struct state *state, struct piece *piece);
