/*
 * Finds the threads that ran untraced from the kernel's records alone, as when somebody else turns
 * perf's events off and on. The kernel writes ITRACE_START whenever the trace event starts on a
 * CPU. It writes an AUX record when the event stops, unless the hardware holds no trace or another
 * CPU still uses it. So a start long after a drain shows that tracing was off. One thread.
 */
#pragma once

#include "client/input/perf/mark.h"
#include "client/input/perf/setup.h"
#include "client/input/perf/timeslices.h"

struct inferred_stops;

/* Borrows both. What it finds is added to the sideband. */
struct inferred_stops *inferred_stops_new(const struct perf_setup *setup,
                                          struct perf_sideband_queue *sideband);
void inferred_stops_free(struct inferred_stops *stops);

/*
 * Takes a mark that has a CPU. `timeslice` is that CPU's, as it was before the mark. The mark is in
 * a sorted array that ends at `end`, so that those that follow it can be looked at.
 */
void inferred_stops_follow(struct inferred_stops *stops, const struct perf_timeslice *timeslice,
                           const struct perf_mark *mark, const struct perf_mark *end);

/*
 * Takes every mark, if perf follows chosen threads. It finds the timeslices whose CPU is not known,
 * which are those in which the trace event did not start.
 */
void inferred_stops_follow_unplaced(struct inferred_stops *stops, const struct perf_mark *mark);
