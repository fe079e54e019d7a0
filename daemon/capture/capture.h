/*
 * A capture is one agent's feed from one traced machine. It has a name and labels, a store for what
 * the agent sends, and one pass that decodes all of it as it comes.
 *
 * A view is a capture that shares another's store, and whose pass decodes only a span of it.
 * Whatever can be asked of a capture can be asked of a view.
 *
 * The calls that add input are for a worker, one at a time. The rest never wait for a worker, so
 * the event loop may make them.
 */
#pragma once

#include "daemon/capture/wall_clock.h"
#include "daemon/pass/pass.h"
#include "daemon/saved/loader.h"

#include <jansson.h>

struct capture;

/* The fields of OpenCapture, and what the server adds to them. */
struct capture_setup {
    uint64_t id;
    const char *name;
    json_t *labels; /* an object */
    uid_t uid;
    uint64_t view_of;              /* the ID of the capture that it is a view of; or 0 */
    bool is_saved;                 /* it gets the parts of a saved capture, and no other input */
    const char *clip_of;           /* the name of the capture that it is a clip of; or NULL */
    struct store_setup store;      /* but for its callback */
    struct pass_settings settings; /* but for its scope */
    struct pool_share *pool;       /* its owner's */
    /* Any thread calls this, once, after pass_watch(). It must not call the capture. */
    void (*on_progress)(void *user_data, uint64_t id);
    void *progress_data;
    /* Likewise, when the capture has gone and its budget has been given back; or NULL. */ void (
        *on_freed)(void *user_data, uint64_t id);
    void *user_data;
};

struct capture *capture_new(const struct capture_setup *setup);
struct capture *capture_retain(struct capture *capture);
bool capture_try_to_retain(
    struct capture *capture); /* for its pass's sinks, which may outlast it */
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

/* These two take the place of those four: see loader.h and install.h. */
bool capture_add_saved(struct capture *capture, const struct saved_part *part, bool is_last,
                       GError **error);
bool capture_install(struct capture *capture, const struct excerpt *excerpt, GPtrArray *dsos,
                     GError **error);

/* Whether it is a saved capture that has not been given all its parts, whole. */
bool capture_lacks_saved_parts(const struct capture *capture);

/* Whether its agent may send more. As pass_watch(), it asks to be told when that changes. */
bool capture_watch_room(struct capture *capture);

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
    /* For these two, see struct pass_start. */
    bool was_cut;
    unsigned streams_behind;
};

struct capture_state capture_state(struct capture *capture);

/* For a capture that stands for a span of another, before anyone else can see it. */
void capture_set_state(struct capture *capture, struct capture_state state);

/* Its clips are numbered from one more than what was set last, or else from 1. */
void capture_set_clip_number(struct capture *capture, uint64_t number);
uint64_t capture_next_clip_number(struct capture *capture);

struct view_setup {
    uint64_t id;      /* that it goes by */
    GHashTable *cpus; /* that it is about; NULL for all */
    bool keeps_history;
    struct pool_share *pool;
    /* As in struct capture_setup. It is given the id of the source. */
    void (*on_progress)(void *user_data, uint64_t id);
    void *user_data;
};

/* For a worker. It takes the start, which must be from the source's pass. */
struct capture *capture_new_view(struct capture *source, struct pass_start *start,
                                 const struct view_setup *setup);

/* The same for a source that no other thread has seen yet, and so needs no history. */
struct capture *capture_new_early_view(struct capture *source, struct time_range range,
                                       const struct view_setup *setup);

/* A view decodes nothing until this is called, so that it can first be given subscribers. */
void capture_run_view(struct capture *view);
