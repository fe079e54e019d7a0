/*
 * Works out the trace watermark of a pipe: the position before which all trace has been sent.
 *
 * A pipe cannot be read ahead, and trace stays in the hardware until that is drained. So for each
 * ring buffer, this keeps how old its undrained trace may be: as old as its unit's start, or as the
 * last drain. The watermark is the oldest of these. Where the records leave doubt, a unit counts as
 * having been on. Not thread-safe.
 */
#pragma once

#include "client/input/perf/buffer_groups.h"

struct perf_trace_watermark;

/* Borrows both. */
struct perf_trace_watermark *perf_trace_watermark_new(const struct perf_setup *setup,
                                                      const struct perf_buffer_groups *groups);
void perf_trace_watermark_free(struct perf_trace_watermark *tracker);

/*
 * Processes and removes the sorted marks before `limit`, and returns the watermark. All records
 * before the limit must have been read, and their trace sent. Each CPU whose state has changed, and
 * which is ahead of the watermark, is appended to `cpus` as a struct auxtrace_cpu_watermark.
 */
int64_t perf_trace_watermark_advance(struct perf_trace_watermark *tracker, GArray *marks,
                                     int64_t limit, GArray *cpus);
