/*
 * The trace watermark of a pipe, which cannot look ahead: how far back the trace can reach that
 * each unit has written, and that is still in its sink. Where the records leave doubt, the unit
 * counts as having been on. One thread.
 */
#pragma once

#include "client/input/perf/sinks.h"

struct perf_trace_watermark;

/* Borrows both. */
struct perf_trace_watermark *perf_trace_watermark_new(const struct perf_recording *recording,
                                                      const struct perf_sinks *sinks);
void perf_trace_watermark_free(struct perf_trace_watermark *tracker);

/*
 * Uses up the marks before `limit`, which are in order, and returns the watermark. All records
 * before the limit must have been read, and their trace sent. CPUs that have news, and are further
 * on than that, are appended to an array of struct auxtrace_cpu_watermark.
 */
int64_t perf_trace_watermark_advance(struct perf_trace_watermark *tracker, GArray *marks,
                                     int64_t limit, GArray *cpus);
