/*
 * One agent's feed from one traced machine, and all the work on it.
 *
 * The event loop makes every call here unless it says otherwise, and none of them waits for a
 * worker. Workers do the rest, and say when something has changed through `on_progress`.
 */
#pragma once

#include "daemon/base/blob.h"
#include "daemon/base/pool.h"
#include "daemon/capture/settings.h"
#include "daemon/decode/arm/unwind.h"
#include "daemon/decode/clock.h"
#include "daemon/decode/unit.h"
#include "daemon/replay/samples/subscriber.h"

#include <jansson.h>

#define DEFAULT_SINK "aux"

struct capture;

/* As OpenCapture in the interface file. */
struct capture_setup {
    uint64_t id;
    const char *name;
    json_t *labels; /* an object */
    uid_t uid;
    struct budget *budget; /* the owner's */
    bool live;
    bool shed;
    bool timed;
    bool ignore_timestamps;
    const struct trace_clock *clock; /* or NULL */
    struct capture_settings settings;
    struct pool_share *pool; /* the owner's */
    /* Any thread calls this, once, after capture_watch(). It must not call the capture. */
    void (*on_progress)(void *user_data, uint64_t id);
    /* Likewise, when it has gone and its budget has been given back. */
    void (*on_freed)(void *user_data, uint64_t id);
    void *user_data;
};

/* A watermark of -1 says nothing. */
struct cpu_watermark {
    int32_t cpu;
    int64_t trace;
};

typedef struct watermarks {
    int64_t sideband;
    int64_t trace;
    GArray *cpus; /* or NULL */
} Watermarks;

void watermarks_clear(struct watermarks *watermarks);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Watermarks, watermarks_clear)

/* As AddAux. Its pointers are borrowed. */
struct aux_buffer {
    struct blob bytes;
    bool framed;
    int64_t position;
    int64_t horizon;
    const char *sink; /* or NULL */
    int32_t cpu;
    int32_t trace_id;
    int32_t tid;
    bool truncated;
    bool lost_before;
    bool partial;
    struct watermarks watermarks;
};

struct capture *capture_new(const struct capture_setup *setup);

/* Any thread may call these two. */
struct capture *capture_retain(struct capture *capture);
void capture_release(struct capture *capture);

/* Any thread may use it, while the capture is retained. */
struct machine *capture_machine(const struct capture *capture);

bool capture_has_clock(const struct capture *capture);

struct named_unit {
    const char *sink;
    struct unit unit;
};

/* Adds all of them or none. A sink can have each trace ID only once. */
bool capture_add_units(struct capture *capture, const struct named_unit *units, size_t count,
                       GError **error);

/* For a worker, unless they say nothing of sideband. */
void capture_set_watermarks(struct capture *capture, const struct watermarks *watermarks);

/* Takes the samples, unless it fails. Any thread may call. */
bool capture_add_stack_samples(struct capture *capture, struct stack_sample *const *samples,
                               size_t count, GError **error);

/* Reads and splits the bytes, so it is for a worker; one call at a time. */
bool capture_add_aux(struct capture *capture, const struct aux_buffer *buffer, GError **error);

/* Says that all input is complete. No capture_add_aux() may be in progress. */
void capture_close(struct capture *capture);

/* Starts no more work, so that the capture can be freed soon. */
void capture_abandon(struct capture *capture);

/*
 * The agent has gone silent. The capture goes on with what has come so far, as if the watermarks
 * had passed it, unless it is one that can wait: it is not live, and its agent gives watermarks.
 */
void capture_note_silence(struct capture *capture);

/* As SetTracedTime. */
struct traced_time {
    int64_t traced;
    int64_t elapsed;
};

void capture_set_traced_time(struct capture *capture, struct traced_time time);

/* As SetWallClock. */
void capture_set_wall_clock(struct capture *capture, int64_t position, int64_t time);

/* Fails if one who subscribes now would have missed trace from this time or later. */
bool capture_check_future(struct capture *capture, int64_t time, GError **error);

/* What decoding and replaying have cost, in nanoseconds. */
int64_t capture_cpu_time(struct capture *capture);

/* Retains the subscriber. A worker may still deliver to it for a moment after it leaves. */
void capture_subscribe(struct capture *capture, struct subscriber *subscriber);
void capture_unsubscribe(struct capture *capture, struct subscriber *subscriber);

/* Call when a subscriber is no longer behind. */
void capture_wake(struct capture *capture);

struct capture_progress {
    bool has_room;    /* for another AUX buffer */
    bool is_finished; /* closed, with every sample delivered */
};

/* Says how things stand, and asks for `on_progress` when that changes. */
struct capture_progress capture_watch(struct capture *capture);
