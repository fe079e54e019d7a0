/*
 * Which thread each trace unit is tracing, as its records are read. One CPU's records come in
 * order. The kernel can pass a running event from a thread to its sibling, with no record but the
 * two switches. One thread.
 */
#pragma once

#include "client/input/perf/recording.h"

/* Takes a start or a switch in. */
void perf_running_threads_arrive(struct perf_units *units, const struct perf_mark *mark);

/* Returns whether the stretch was all of the thread that ends it. */
bool perf_running_threads_end_range(struct perf_units *units, const struct perf_mark *drain);

/* The CPU of a switch in that has none, if it takes the event from the mark before; else none. */
int32_t perf_running_threads_find_handover(const struct perf_units *units,
                                           const struct perf_mark *before,
                                           const struct perf_mark *in);
