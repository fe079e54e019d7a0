/*
 * Which thread one CPU ran when, from switch records. A turn lasts from one switch to the next. The
 * machine that owns it does the locking.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_ID (-1) /* for a pid, tid or CPU that is not known */

struct turn {
    int64_t from;
    int32_t tid;      /* NO_ID between threads, or while an untraced one runs */
    uint64_t off_cpu; /* for how long its thread has had no CPU so far, in all */
};

struct schedule {
    GArray *turns; /* in order; NULL while empty */
};

void schedule_clear(struct schedule *schedule);
void schedule_add(struct schedule *schedule, struct turn turn);

/* May drop turns that ended before the position. Returns how many. */
guint schedule_forget(struct schedule *schedule, int64_t position);

/*
 * The thread that most recently gained the CPU, or NO_ID. Trace goes on for a moment after a
 * switch-out record, and is still that thread's. Lowers *changes to when the answer changes.
 */
int32_t schedule_thread_at(const struct schedule *schedule, int64_t position, int64_t *changes);

/* The thread's turn that is going on at the position, or has only just ended; or NULL. */
const struct turn *schedule_turn_of(const struct schedule *schedule, int32_t tid, int64_t position);

/* The only thread to have the CPU between two positions; NO_ID if there were several. */
int32_t schedule_sole_thread(const struct schedule *schedule, int64_t from, int64_t until);

/* Whether the thread had the CPU all the time between two positions. */
bool schedule_kept_cpu(const struct schedule *schedule, int32_t tid, int64_t from, int64_t until);

/*
 * Appends the turns that overlap [from, until] to an array of them. Returns false if the records
 * do not reach back to `from`, so that any thread may have run.
 */
bool schedule_list_turns(const struct schedule *schedule, int64_t from, int64_t until,
                         GArray *turns);
