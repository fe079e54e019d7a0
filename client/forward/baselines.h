/*
 * A baseline is how a capture stood when its counts were last taken from the daemon. The next poll
 * minus the baseline is what is new, so nothing is sent twice. Baselines are kept in the state
 * (state.h), and also show what was lost when the daemon drops a capture before it is fetched. Only
 * the event loop's thread may call.
 */
#pragma once

#include "client/forward/queue.h"
#include "client/live/poll_result.h"

struct baseline {
    /* It has only part of the status, and an empty profile once the capture has closed. */
    struct polled_capture *capture;
    int64_t instructions; /* the total that has been fetched */
    int64_t taken;        /* when they were last fetched, in nanoseconds since 1970 */
};

struct baselines {
    struct state *state;
    GPtrArray *all; /* of struct baseline */
    /* As in the last reply of ListDropped; 0 before the first. */
    int64_t daemon_started;
    int64_t daemon_dropped;
};

/* Borrows the state, and starts from what is in it. */
void baselines_init(struct baselines *baselines, struct state *state);
void baselines_clear(struct baselines *baselines);

/* The baseline for the capture of this status, or NULL. It is valid until the baselines change. */
const struct baseline *baselines_find(const struct baselines *baselines, const json_t *status);

/* A new poll result of their captures. */
struct poll_result *baselines_as_poll(const struct baselines *baselines);

/*
 * Makes `capture` the new baseline. `instructions` is how many were new since the old one. Its
 * profile must have been read with `keeps_text`.
 */
void baselines_advance(struct baselines *baselines, const struct polled_capture *capture,
                       bool keeps_sites, int64_t instructions, int64_t taken);

/* All is borrowed. */
struct dropped_captures {
    const struct poll_result *polled; /* which the baselines have been advanced to */
    const json_t *reply;              /* of ListDropped, after that poll; or NULL */
    const json_t *selection;          /* the captures and the filter that are forwarded */
    struct queue *queue;              /* where losses are counted; NULL not to count them */
};

/*
 * Forgets the captures that the daemon no longer has, and counts what was not fetched from them as
 * dropped.
 */
void baselines_settle(struct baselines *baselines, struct dropped_captures dropped);
