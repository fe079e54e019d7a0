/*
 * One client's connection, and its Varlink calls, which are taken one at a time.
 * For the event loop.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/render/json_writer.h"
#include "daemon/server/transport/receive_buffer.h"
#include "daemon/server/transport/send_queue.h"

struct bookmarks;
struct call;
struct clips;
struct peer;
struct snapshots;

/* What peers need from whoever serves them. It outlives them. */
struct peer_host {
    struct event_base *loop;
    struct mailbox *mailbox;
    struct config *config;
    /* Must end the call, now or later. */
    void (*on_call)(struct call *call);
    /*
     * The call is failing with FAULT_NO_ROOM. Returns true to take it, and end it some other way.
     */
    bool (*on_no_room)(struct call *call);
    /* The peer has left, and has no call in progress. It is freed afterwards. */
    void (*on_gone)(struct peer *peer);
    struct pool_share *short_work; /* see call_on_short_worker() */
    struct bookmarks *bookmarks;   /* these three are for the methods */
    struct clips *clips;
    struct snapshots *snapshots;
};

struct peer {
    struct peer_host *host;
    struct identity identity;
    struct send_queue *send_queue;
    struct call *call; /* in progress, or NULL */
    int64_t cpu_time;  /* that its calls have taken, in nanoseconds */
    int64_t heard_at;  /* when it last sent anything, on GLib's monotonic clock */

    /* The rest is private. */
    int fd;
    struct receive_buffer receive_buffer;
    struct event *readable;
    struct event *turn;
    bool said_all;
    bool has_left;
    bool was_passed_descriptor;
};

struct call {
    struct peer *peer;
    const char *method;
    json_t *parameters; /* an object */
    bool more;
    bool upgrade;
    struct incoming *message;
    bool feeds;             /* it is about a capture that the peer feeds, or is not yet parsed */
    uint64_t fed_id;        /* of that capture; or 0 */
    bool has_had_snapshots; /* it has waited for those, and is being made again */
    bool is_ending;         /* it has waited, and its last reply is on its way */
    /* Set by a method that waits. Called if the peer leaves; it must end the call. */
    void (*on_hang_up)(struct call *call);
    /* The rest of these are optional, and any may end the call. For two, see peer_expect_spaces().
     */
    void (*on_receipts)(struct call *call, size_t count);
    void (*on_hurry)(struct call *call);
    void (*on_all_sent)(struct call *call); /* its replies so far have been written */
    void (*on_tick)(struct call *call);     /* now and then */
    void *user_data;

    /* The rest is private. */
    json_t *json;
    uint64_t weight;
    bool oneway;
    bool (*work)(struct call *call, GError **error);
    void (*after_work)(struct call *call, GError *error);
    bool work_is_short;
    int64_t work_time;
    GError *error;
    char *reply;
    int reply_fd; /* or -1 */
};

/* Takes the socket. The peer frees itself when it has left. */
struct peer *peer_new(struct peer_host *host, int fd, struct identity identity);

/* Hangs up on it. */
void peer_drop(struct peer *peer);

/* Call this now and then. A peer that is not being read from can leave unnoticed. */
void peer_check(struct peer *peer);

/* Each of these ends the call. They take the parameters, which may be NULL, or the error. */
void call_reply(struct call *call, json_t *parameters);
void call_fail(struct call *call, GError *error);
void call_fail_as(struct call *call, const char *name, json_t *parameters);

/* A reply that more will follow. Takes the parameters, which are NULL if it has been prepared. */
void call_continue(struct call *call, json_t *parameters);

/*
 * The next call_continue() passes the descriptor, which this takes. A peer gets only one, ever, so
 * that one which does not read cannot keep many files open. Ask first.
 */
bool call_may_pass_descriptor(const struct call *call);
void call_pass_descriptor(struct call *call, int fd);

/*
 * Runs `work` on a worker, which may use the call but not its peer; then `after` on the loop, with
 * the error if there was one. `after` takes the error, and must end the call, now or later. The
 * call's descriptors are closed if `work` succeeds.
 */
void call_on_worker(struct call *call, bool (*work)(struct call *call, GError **error),
                    void (*after)(struct call *call, GError *error));

/*
 * The same, on a worker that is kept for short work, and so is not busy with trace. All users share
 * it, so `work` must not touch the call's descriptors: even closing a file can block for ever.
 */
void call_on_short_worker(struct call *call, bool (*work)(struct call *call, GError **error),
                          void (*after)(struct call *call, GError *error));

/* For `work`: writes out a long reply, for call_reply() with no parameters to send. Takes them. */
void call_prepare_reply(struct call *call, json_t *parameters);

/* The longest reply that the user has room for now. */
size_t call_reply_room(const struct call *call);

/*
 * For a reply that is too large to build as a tree. Add its parameters to the writer that the first
 * gives. The second takes the writer's text, and fails if that is longer than `max_size`.
 */
struct json_writer call_begin_written_reply(void);
struct json_writer call_begin_written_part(void); /* for call_continue() */
bool call_prepare_written_reply(struct call *call, struct json_writer *reply, size_t max_size,
                                GError **error);

/* For `after`: fails with the error, or else replies. */
void call_conclude(struct call *call, GError *error);

/* From now on, white space between its messages is not kept, and may be a receipt or a hurry. */
void peer_expect_spaces(struct peer *peer);
