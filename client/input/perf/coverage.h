/*
 * Follows who is on each CPU, and whether it is traced. It makes the daemon's switch records, and
 * those that say who ran untraced. One thread.
 *
 * No record says when tracing stops. Whoever controls perf knows, and says so with marks: see
 * known_stops.h. Otherwise a stop shows when tracing starts again: see inferred_stops.h.
 */
#pragma once

#include "client/input/perf/recording.h"

struct perf_coverage;

/* Borrows the recording. If `knows_stops`, tracing is off at first, and every stop is marked. */
struct perf_coverage *perf_coverage_new(struct perf_recording *recording, bool knows_stops);
void perf_coverage_free(struct perf_coverage *coverage);
typedef struct perf_coverage PerfCoverage;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfCoverage, perf_coverage_free)

/*
 * Takes the recording's marks up to a position, and adds to its sideband. Those that show when a
 * unit was on are appended to `unit_marks`, in order, with their CPUs if those can be told.
 */
void perf_coverage_advance(struct perf_coverage *coverage, int64_t until, GArray *unit_marks);
