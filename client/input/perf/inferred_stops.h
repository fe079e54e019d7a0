/*
 * Works out which threads ran untraced from the kernel's records alone, as when another program
 * turns perf's events off and on. The kernel writes ITRACE_START whenever the trace event starts on
 * a CPU. When the event stops, the kernel drains the sink and writes an AUX record, unless the sink
 * is empty or another CPU still uses it. So a start long after a drain shows that tracing was off.
 * Not thread-safe.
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
 * Handles a mark that has a CPU. `timeslice` is that CPU's, as it was before the mark. The mark is
 * in a sorted array that ends at `end`, so this can look ahead.
 */
void inferred_stops_follow(struct inferred_stops *stops, const struct perf_timeslice *timeslice,
                           const struct perf_mark *mark, const struct perf_mark *end);

/*
 * Call this for every mark, if perf follows chosen threads. It finds the timeslices whose CPU is
 * not known, which are those in which the trace event did not start.
 */
void inferred_stops_follow_unplaced(struct inferred_stops *stops, const struct perf_mark *mark);
