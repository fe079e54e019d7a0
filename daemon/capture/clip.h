/*
 * A clip is an excerpt of a capture's history, with what is known of that capture. It is cut out on
 * a worker, once its span has been decoded. After that it never changes, and needs nothing of its
 * source. It is decoded again, into a capture of its own, only when someone asks about it.
 *
 * Any thread may call, unless a call says otherwise.
 */
#pragma once

#include "daemon/capture/capture.h"

struct clip;

struct clip_setup {
    struct span_choice span;
    enum span_future future; /* not SPAN_IS_FOLLOWED */
    bool may_start_later;
    struct budget *budget;   /* which pays for it in clip bytes, and holds its images */
    uint64_t reserved_bytes; /* that the caller has taken from there for it */
    struct pool_share *pool;
    /* A worker calls this once, when it has been cut or has failed. */
    void (*on_cut)(void *user_data);
    void *user_data;
};

struct clip *clip_new(struct capture *source, const struct clip_setup *setup);
struct clip *clip_retain(struct clip *clip);
void clip_release(struct clip *clip);

/* Has a worker call this when the clip has gone and its budget has been given back. */
void clip_tell_when_freed(struct clip *clip, void (*on_freed)(void *user_data, uint64_t id),
                          void *user_data, uint64_t id);

/* Call one of these, once. The second is for a worker, and has the span's history kept from now. */
void clip_cut_soon(struct clip *clip);
void clip_cut(struct clip *clip);

/* If it is waiting for the end of its span, it ends with what has been decoded. */
void clip_hurry(struct clip *clip);

/* Whether it has been cut, or has failed. */
bool clip_is_settled(const struct clip *clip);

/* For a settled clip. If it has failed, this is NULL and gives the reason. */
struct excerpt *clip_excerpt(const struct clip *clip, GError **error);

/* Sets the labels, the timing and `clip_of`, which the clip owns. */
void clip_describe(const struct clip *clip, struct capture_setup *setup);

/* Its source's. Only that of a settled clip says whether it was cut short. */
struct capture_state clip_state(const struct clip *clip);

/* For a clip that has been cut. */
struct time_range clip_range(const struct clip *clip);

/* About how many bytes a clip of so many nanoseconds of the capture would take. */
uint64_t clip_estimate_bytes(struct capture *source, int64_t duration);

/*
 * Decodes a clip that has been cut into a new capture, whose setup this completes. `dsos` is as for
 * excerpt_install(). A worker calls `on_decoded`, which takes the capture, or else the error.
 */
void clip_decode(struct clip *clip, struct capture_setup setup, GPtrArray *dsos,
                 void (*on_decoded)(void *user_data, struct capture *capture, GError *error),
                 void *user_data);
