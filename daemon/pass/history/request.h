/* Asks a pass for the start of another pass, over a span of its history. */
#pragma once

#include "daemon/pass/history/start.h"

#define SPAN_OF_ALL INT64_MAX

/* How a refusal for want of history ends. */
#define ADVICE_FOR_OLD_TRACE ". Ask about a later time, or decode the recording with auxtrace -i"
#define ADVICE_FOR_NO_HISTORY                                                                      \
    ". Raise the daemon's [limits] history, or decode the recording with auxtrace -i"

/* A span as a user names it. Zeroed, it is all that is held. */
struct span_choice {
    int64_t last; /* if not 0, the nanoseconds up to the newest decoded trace; or SPAN_OF_ALL */
    bool has_from;
    bool has_to;
    int64_t from;
    int64_t to;
};

/* What to do if the span's end has not been decoded yet. */
enum span_future {
    SPAN_IS_CUT,      /* it ends at the newest decoded trace */
    SPAN_IS_FOLLOWED, /* the new pass reads on from the store */
    SPAN_IS_AWAITED,  /* the answer waits, and the history that it needs is kept meanwhile */
};

/* Its owner keeps it until it is answered. */
struct history_request {
    struct span_choice span;
    enum span_future future;
    bool may_start_later;   /* if its start is not held, it is cut and does not fail */
    atomic_bool must_hurry; /* it is then as SPAN_IS_CUT; wake the pass after setting this */

    /* Called once, on a worker that holds no lock. It takes the start, or else the error. */
    void (*on_answer)(struct history_request *request, struct pass_start *start, GError *error);

    /* The rest is private. */
    bool has_had_checkpoint;
    struct pass_start *start;
    GError *error;
};

/* What a pass holds. The times are -1 if its trace has none. */
struct held_history {
    bool is_held;
    int64_t from;
    int64_t to;
    uint64_t bytes;
};
