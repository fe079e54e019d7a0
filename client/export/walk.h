/*
 * Goes through one thread's history in order. A call is recorded as it ends, so the walk works out
 * where it began. Every step into a call has its step out, and they nest. The main thread.
 */
#pragma once

#include "client/export/history.h"

struct walk_step {
    struct history_record record;
    bool enters;         /* for a call: else it leaves */
    bool follows_branch; /* when it enters: the step before was the branch that led here */
    int64_t time;
};

typedef struct walk {
    Spool *records;
    size_t next_record;
    Spool entries; /* the calls by where they begin, last first */
    size_t entries_left;
    bool entry_is_due;
} Walk;

/* Borrows the thread. */
Walk walk_start(struct history_thread *thread);
void walk_clear(Walk *walk);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Walk, walk_clear)

/* False at the end, and once the history's file has failed. */
bool walk_next(Walk *walk, struct walk_step *step);
