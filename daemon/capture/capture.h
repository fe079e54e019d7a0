/*
 * A capture is one agent's feed from one traced machine. It has a name and labels, a store for what
 * the agent sends, and one pass that decodes all of it as it comes.
 *
 * The calls that add input are for a worker, one at a time. The rest never wait for a worker, so
 * the event loop may make them.
 */
#pragma once

#include "daemon/capture/wall_clock.h"
#include "daemon/pass/pass.h"

#include <jansson.h>

struct capture;

/* The fields of OpenCapture, and what the server adds to them. */
struct capture_setup {
    uint64_t id;
    const char *name;
    json_t *labels; /* an object */
    uid_t uid;
    struct store_setup store;      /* but for its callback */
    struct pass_settings settings; /* but for its range */
    struct pool_share *pool;       /* its owner's */
    /* Any thread calls this, once, after pass_watch(). It must not call the capture. */
    void (*on_progress)(void *user_data, uint64_t id);
    /* Likewise, when the capture has gone and its budget has been given back. */
    void (*on_freed)(void *user_data, uint64_t id);
    void *user_data;
};

struct capture *capture_new(const struct capture_setup *setup);
struct capture *capture_retain(struct capture *capture);
void capture_release(struct capture *capture);

/* These are valid while the capture is retained. */
const struct capture_setup *capture_settings(const struct capture *capture);
struct machine *capture_machine(const struct capture *capture);
struct pass *capture_pass(const struct capture *capture);

/* These four add input: see store.h. */
bool capture_add_units(struct capture *capture, const struct named_unit *units, size_t count,
                       GError **error);
bool capture_add_aux(struct capture *capture, const struct aux_buffer *part, GError **error);
bool capture_add_stack_samples(struct capture *capture, struct stack_sample *const *samples,
                               size_t count, GError **error);
void capture_set_watermarks(struct capture *capture, const struct watermarks *watermarks);

/* Says that all input is complete. No call that adds input may be in progress. */
void capture_close(struct capture *capture);

/*
 * The agent has gone silent. The capture goes on with what has come so far, unless it can afford
 * to wait: that is when it is not live, and its agent gives watermarks.
 */
void capture_note_silence(struct capture *capture);

/* As SetTracedTime. */
struct traced_time {
    int64_t traced;
    int64_t elapsed;
};

void capture_set_traced_time(struct capture *capture, struct traced_time time);
void capture_set_wall_clock(struct capture *capture, int64_t position, int64_t time);

/* What a capture knows that its pass does not. */
struct capture_state {
    int64_t opened; /* in nanoseconds since 1970 */
    size_t label_bytes;
    bool is_closing; /* its input is complete */
    struct traced_time traced_time;
    struct wall_clock wall_clock;
};

struct capture_state capture_state(struct capture *capture);

/* Fails if one who subscribes now would have missed trace from this time or later. */
bool capture_check_future(struct capture *capture, int64_t time, GError **error);
