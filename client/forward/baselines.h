/*
 * A baseline is how a capture stood when its counts were last taken from the daemon. As a rule the
 * daemon gives only what is new since then. But after a restart it gives all, so the readings that
 * have been taken are kept, to be subtracted, and nothing is sent twice. They are only in the state
 * (state.h), and each whole reading replaces them. Baselines also show what was lost when the
 * daemon drops a capture before it is fetched. Only the event loop's thread may call.
 */
#pragma once

#include "client/forward/queue.h"
#include "client/live/poll_result.h"
#include "client/live/readings.h"

struct baseline {
    json_t *status;       /* only part of it */
    json_t *parts;        /* that its readings were asked for with; or NULL */
    int64_t instructions; /* the total that has been fetched */
    int64_t taken;        /* when they were last fetched, in nanoseconds since 1970 */

    /* These are not stored. */
    int64_t bookmark;
    struct readings_size size;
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

/* A new poll result of their captures. One whose readings are too large has no bookmark. */
struct poll_result *baselines_as_poll(const struct baselines *baselines);

/* A new array of its packed readings, oldest first. */
GPtrArray *baselines_load_readings(const struct baselines *baselines,
                                   const struct baseline *baseline);

/* What a poll has brought. All is borrowed. */
struct baseline_step {
    const struct polled_capture *capture; /* it has a reading */
    const json_t *parameters;             /* of the poll */
    bool is_empty;                        /* its reading has no tree */
    int64_t instructions;                 /* how many were new */
    int64_t taken;
};

void baselines_advance(struct baselines *baselines, struct baseline_step step);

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
