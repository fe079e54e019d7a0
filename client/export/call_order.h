/*
 * Goes through one thread's history in order. A call is recorded as it ends, so the walk works out
 * where it began. Every step into a call has its step out, and they nest. The main thread.
 */
#pragma once

#include "client/export/sample_log.h"

struct call_order_step {
    struct logged_sample record;
    bool enters;         /* for a call: else it leaves */
    bool follows_branch; /* when it enters: the step before was the branch that led here */
    int64_t time;
};

struct call_order {
    struct spool *records;
    size_t next_record;
    struct spool entries; /* the calls by where they begin, last first */
    size_t entries_left;
    bool entry_is_due;
};

/* Borrows the thread. */
void call_order_init(struct call_order *order, struct logged_thread *thread);
void call_order_clear(struct call_order *order);
typedef struct call_order CallOrder;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CallOrder, call_order_clear)

/* False at the end, and once the history's file has failed. */
bool call_order_next(struct call_order *order, struct call_order_step *step);
