/*
 * Keeps track of the thread that each unit is tracing, while the records are read. That works
 * before they are sorted, because the records of any one CPU come in order. One thread.
 */
#pragma once

#include "client/input/perf/mark.h"
#include "client/input/perf/units.h"

struct perf_running_threads;

/* Borrows the units, which need not have been read yet. */
struct perf_running_threads *perf_running_threads_new(const struct perf_units *units);
void perf_running_threads_free(struct perf_running_threads *threads);

/* Takes a start or a switch in. */
void perf_running_threads_arrive(struct perf_running_threads *threads,
                                 const struct perf_mark *mark);

/* Takes an AUX record. Returns whether all the trace that it describes is of its own thread. */
bool perf_running_threads_end_range(struct perf_running_threads *threads,
                                    const struct perf_mark *drain);

/*
 * Finds the CPU of a switch in that names none, or returns AUXTRACE_NONE. The kernel can hand a
 * running event from a thread to its sibling with no record but the two switches, so the CPU
 * follows from the switch out, if that is the mark `before`.
 */
int32_t perf_running_threads_find_handover(const struct perf_running_threads *threads,
                                           const struct perf_mark *before,
                                           const struct perf_mark *in);
