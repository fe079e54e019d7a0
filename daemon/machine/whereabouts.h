/*
 * Where one thread has run, and when it ran untraced. A visit covers all its turns on one CPU, from
 * its first switch-in to its last switch-out there before it runs on another. The machine does the
 * locking.
 */
#pragma once

#include "daemon/machine/sideband.h"
#include "daemon/machine/thread.h"
#include "daemon/machine/usage.h"

/* It starts zeroed, and only its own functions change it. */
struct whereabouts {
    GArray *visits; /* this and `untraced` are spans, or NULL */
    GArray *untraced;
    guint checked_visits;   /* how many of the first visits have had their visit_check */
    int64_t untraced_until; /* the end of the last visit that failed that check, or 0 */
    uint64_t off_cpu;       /* the time from each switch-out to the next switch-in, added up */
};

void whereabouts_clear(struct whereabouts *where, struct usage *usage);

/* Returns true if a visit has ended, which can be forgotten after the position `ended`. */
bool whereabouts_apply_switch(struct whereabouts *where, struct usage *usage,
                              const struct sideband *record, int64_t *ended);

void whereabouts_apply_untraced(struct whereabouts *where, struct usage *usage,
                                const struct sideband *record);

/* These are as machine_forget() and machine_find_itinerary(), for what the thread itself knows. */
void whereabouts_forget(struct whereabouts *where, struct usage *usage, int64_t position,
                        const struct visit_check *check);
struct itinerary whereabouts_find(const struct whereabouts *where, int64_t from, int64_t until,
                                  GArray *visits);

/* What `untraced_until` would be, if the past before the position were forgotten. */
int64_t whereabouts_untraced_until(const struct whereabouts *where, int64_t position,
                                   const struct visit_check *check);
