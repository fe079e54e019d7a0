/*
 * A pass is one decoding of a store's trace, or of a span of it. It has three stages:
 *
 *     store -> stream_queues -> sequencer -> thread_queues -> subscribers
 *              chunks are       flow is      each thread
 *              decoded          put in order is replayed
 *
 * Decoding, unwinding and replaying are jobs, which workers of the pool do side by side, without
 * the pass's lock. Between jobs, a worker takes the lock, runs the sequencer, and asks the
 * scheduler what comes next. A pass keeps all its results to itself, so several can read one store.
 * A capture's first pass keeps history, from which the others start.
 *
 * The event loop must never wait for that lock. So a pass publishes a small summary after each
 * change, and the calls that the loop makes only read that summary or post a task to the pool.
 */
#pragma once

#include "daemon/base/pool.h"
#include "daemon/pass/history/request.h"
#include "daemon/pass/queues/settings.h"
#include "daemon/pass/queues/subscriber.h"
#include "daemon/pass/report.h"

struct pass;

/* Its pointers must be valid until the store is freed. */
struct pass_setup {
    struct pass_settings settings;
    struct pool_share *pool;
    const struct name *capture; /* for its samples */
    const char *log_name;       /* NULL if it is not to log the limits that it reaches */
    void *owner;                /* for its subscribers' sinks */

    /* Called on a worker, once after each pass_watch(). It must not call the pass. */
    void (*on_progress)(void *user_data, uint64_t id);
    void *user_data;
    uint64_t id;
};

struct pass_summary {
    bool has_room;     /* for another AUX buffer */
    bool is_finished;  /* its input is complete, and every sample has been delivered */
    bool is_replaying; /* some steps have been dealt and not yet replayed */
    struct decoded_span span;
    uint64_t instructions; /* decoded */
    size_t rows;           /* about how many streams, threads and files its report lists */
    size_t profile_bytes;  /* about how many it holds; 0 until it is finished */
    int64_t latest_horizon;
    bool has_watermarks;
    struct held_history history;
};

/* The calls from here to pass_cpu_time() never wait for a worker, so any thread may make them. */

/* Takes the reader. It does nothing until pass_update(). */
struct pass *pass_new(struct store_reader *reader, const struct pass_setup *setup);

/* For a pass that has had no input. See `scope` in its settings; it shares the set of CPUs. */
void pass_set_scope(struct pass *pass, struct time_range range, GHashTable *cpus);

struct pass *pass_retain(struct pass *pass);

/* For a query: it takes no more input, and finishes when it has decoded what it can. */
void pass_hurry(struct pass *pass);

/* Starts no more jobs, so that it can be freed soon. */
void pass_abandon(struct pass *pass);

/* Retains the subscriber. A worker may still deliver to it for a moment after it leaves. */
void pass_subscribe(struct pass *pass, struct subscriber *subscriber);
void pass_unsubscribe(struct pass *pass, struct subscriber *subscriber);

/* Call when a subscriber is no longer behind, when images are due to be released, or when a
 * request must hurry. */
void pass_wake(struct pass *pass);

/*
 * Call when profile bytes are short. A thread that runs sees to that itself, but an idle one
 * cannot.
 */
void pass_shrink_profiles(struct pass *pass);

/*
 * Goes on with the trace up to the position, as if the watermarks had passed it. A pass also does
 * this when its queue is full. It applies the sideband so far to the machine, which affects any
 * other pass of the store.
 */
void pass_stop_waiting(struct pass *pass, int64_t position);

struct pass_summary pass_summarize(struct pass *pass);

/* The same, and asks for `on_progress` when `has_room` or `is_finished` changes. */
struct pass_summary pass_watch(struct pass *pass);

/* Returns false if `on_progress` has been called since the last pass_watch(). */
bool pass_stop_watching(struct pass *pass);

/* What its jobs have cost, in nanoseconds. */
int64_t pass_cpu_time(const struct pass *pass);

/* The rest is for workers. */

/*
 * For a pass that has had no input: has it start at a checkpoint, with the start's range as its
 * scope. It takes the start, which must be of the same store. It may share `cpus`.
 */
void pass_start_at(struct pass *pass, struct pass_start *start, GHashTable *cpus);

/* See history/request.h. A sink may call this, from within a replay job. */
void pass_request_history(struct pass *pass, struct history_request *request);

/* It is freed when its jobs have ended too. */
void pass_release(struct pass *pass);

/* Reads what is new in the store, and starts the jobs that it allows. */
void pass_update(struct pass *pass);

/* Whether as much trace is queued as may be. */
bool pass_is_full(struct pass *pass);

/* From worst to best. */
enum image_room {
    IMAGE_ROOM_NONE,
    IMAGE_ROOM_LATER, /* some may be made once a query has ended, or the pass has caught up */
    IMAGE_ROOM_MADE,
};

/*
 * For an image that has found no room: releases some idle ones. `holds_agent` says that no input
 * will come meanwhile. The caller must have no report.
 */
enum image_room pass_make_image_room(struct pass *pass, bool holds_agent);

struct pass_report *pass_report_new(struct pass *pass);
