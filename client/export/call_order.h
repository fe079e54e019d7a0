/*
 * Goes through one thread's samples in order, with a step into and a step out of each call. The
 * daemon reports a call only when it ends, so this first reads the samples backwards to work out
 * where each call began. The steps always nest. Only the main thread may call.
 */
#pragma once

#include "client/export/sample_log.h"

struct call_order_step {
    struct logged_sample record;
    bool enters;         /* for a call: whether this is the step into it */
    bool follows_branch; /* when it enters: the step before was the branch that led here */
    int64_t time;
};

struct call_order {
    struct spool *records;
    size_t next_record;
    struct spool entries; /* the calls in order of where they begin, last first */
    size_t entries_left;
    bool entry_is_due;
};

/* Borrows the thread. */
void call_order_init(struct call_order *order, struct logged_thread *thread);
void call_order_clear(struct call_order *order);
typedef struct call_order CallOrder;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CallOrder, call_order_clear)

/*
 * After the step of a gap, this looks ahead for the time at which trace resumes. It gives -1 if the
 * log does not show that.
 */
int64_t call_order_end_of_gap(struct call_order *order);

/* False at the end, and once the log's file has failed. */
bool call_order_next(struct call_order *order, struct call_order_step *step);
