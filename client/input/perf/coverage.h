/*
 * Follows which thread is on each CPU, and whether that CPU is being traced. From this it makes two
 * kinds of sideband record: switches, and `untraced` records. After a thread has run untraced, the
 * daemon cannot trust its stack.
 *
 * No record says when tracing stops. `auxtrace record` controls perf, so it knows, and adds marks
 * (mark.h) that say so: see known_stops.h. Otherwise a stop shows only when tracing starts again:
 * see inferred_stops.h. Not thread-safe.
 */
#pragma once

#include "client/input/perf/setup.h"
#include "client/input/perf/sideband_queue.h"

struct perf_coverage;

/* Borrows both. If `knows_stops`, tracing is off at first, and every stop will have marks. */
struct perf_coverage *perf_coverage_new(const struct perf_setup *setup,
                                        struct perf_sideband_queue *sideband, bool knows_stops);
void perf_coverage_free(struct perf_coverage *coverage);
typedef struct perf_coverage PerfCoverage;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfCoverage, perf_coverage_free)

/*
 * Sorts the marks, and processes and removes those up to `until`. The ones that show when a unit
 * was on are appended to `unit_marks`, with their CPUs filled in where possible.
 */
void perf_coverage_advance(struct perf_coverage *coverage, GArray *marks, int64_t until,
                           GArray *unit_marks);
