/*
 * Works out which thread some trace belongs to. The best source is the trace itself, then a buffer
 * that follows one thread, and last the CPU's switch records. One worker at a time may use it.
 */
#pragma once

#include "daemon/flow/origin.h"

/* It lasts from chunk to chunk. Only its own functions change it. */
struct attribution {
    int32_t traced_tid;      /* what the trace last said, or NO_ID */
    bool tids_are_blank;     /* the trace says 0 for every thread */
    struct thread_view view; /* as of the last lookup */
    int64_t changes;         /* the position at which that may stop being true */
};

void attribution_init(struct attribution *attribution);

/* Takes the thread that the trace names, or NO_ID. Returns whether the view may now be wrong. */
bool attribution_take_tid(struct attribution *attribution, int32_t tid, bool is_user_mode);

void attribution_look_up(struct attribution *attribution, const struct trace_origin *origin,
                         const struct moment *moment);
