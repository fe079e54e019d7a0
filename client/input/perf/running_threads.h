/*
 * Keeps track of the thread that each unit is tracing, while the records are read. That works
 * before they are sorted, because the records of any one CPU come in order. Not thread-safe.
 */
#pragma once

#include "client/input/perf/mark.h"
#include "client/input/perf/units.h"

struct perf_running_threads;

/* Borrows the units, which need not have been read yet. */
struct perf_running_threads *perf_running_threads_new(const struct perf_units *units);
void perf_running_threads_free(struct perf_running_threads *threads);

/* Call this with each start and each switch in. */
void perf_running_threads_arrive(struct perf_running_threads *threads,
                                 const struct perf_mark *mark);

/* Call this with each AUX record. Returns whether all its trace is of the thread that it names. */
bool perf_running_threads_end_range(struct perf_running_threads *threads,
                                    const struct perf_mark *drain);

/*
 * Finds the CPU of a switch in that names none, or returns AUXTRACE_NONE. The kernel can hand a
 * running event from a thread to its sibling, and then writes only the two switch records. So if
 * `before` is that switch out, the CPU is the one that it left.
 */
int32_t perf_running_threads_find_handover(const struct perf_running_threads *threads,
                                           const struct perf_mark *before,
                                           const struct perf_mark *in);
