/*
 * The lines that `auxtrace trace` shows of one thread: each call where it begins, and the waits and
 * gaps among them. A wait or a loss is shown even if the call that it is in is hidden. Only the
 * main thread may call.
 */
#pragma once

#include "client/export/call_order.h"

/* What is to be listed. */
struct listing_request {
    const struct sample_log *log;
    bool is_timed;
    unsigned max_depth; /* how many levels of calls */
    int64_t shortest;
};

struct listing_line {
    struct logged_sample record; /* a call, a wait or a gap */
    unsigned depth;              /* how many of the calls that are shown it is in */
    int64_t start;               /* these two are -1 if they are not known */
    int64_t duration;
    bool is_measured;
    bool is_in_gap;          /* for a wait */
    int32_t hidden_function; /* for a wait or a gap: the hidden function that it is in, or -1 */
};

struct call_listing {
    const struct listing_request *request;
    struct call_order order;
    unsigned depth;
    GArray *hidden;    /* for each open call that is hidden, the function to name for it */
    bool has_cut_call; /* a call that is shown has just ended without a return */
    int64_t gap_end;
};

/* Borrows the request and the thread. */
void call_listing_init(struct call_listing *listing, const struct listing_request *request,
                       struct logged_thread *thread);
void call_listing_clear(struct call_listing *listing);
typedef struct call_listing CallListing;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CallListing, call_listing_clear)

/* False at the end, and once the log's file has failed. */
bool call_listing_next(struct call_listing *listing, struct listing_line *line);
