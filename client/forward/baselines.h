/*
 * What has been taken from each of the daemon's captures, so that nothing is taken twice, and what
 * went before it was taken is counted. One thread.
 */
#pragma once

#include <jansson.h>

#include "client/forward/queue.h"

struct baselines {
    struct state *state;
    /*
     * A survey, in which a closed capture's profile is empty. An entry also has "instructions", the
     * total of its profile, and "taken", the time of that in nanoseconds since 1970.
     */
    json_t *polled;
    /* As in the last reply of ListDropped; 0 before the first. */
    int64_t daemon_started;
    int64_t daemon_dropped;
};

/* Borrows the state, and starts from what is in it. */
void baselines_open(struct baselines *baselines, struct state *state);
void baselines_clear(struct baselines *baselines);

/* Makes an entry of a survey the baseline of its capture, of which so much more has been taken. */
void baselines_advance(struct baselines *baselines, json_t *entry, int64_t instructions,
                       int64_t taken);

/* All is borrowed. */
struct departures {
    const json_t *polled;    /* which the baselines have been advanced to */
    const json_t *dropped;   /* ListDropped's reply after that; or NULL */
    const json_t *selection; /* the captures and the filter that are forwarded */
    struct queue *queue;     /* where losses are counted; NULL if they are not to be */
};

/* Forgets the captures that the daemon no longer has. */
void baselines_settle(struct baselines *baselines, struct departures departures);
