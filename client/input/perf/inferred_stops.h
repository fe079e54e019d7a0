/*
 * Finds the threads that ran untraced from the kernel's records alone, as when somebody else turns
 * perf's events off and on. The kernel writes ITRACE_START whenever the trace event starts on a
 * CPU, and an AUX record when it stops, unless the sink is empty or still in use. One thread.
 */
#pragma once

#include "client/input/perf/timeslices.h"

struct inferred_stops;

/* Borrows the recording. */
struct inferred_stops *inferred_stops_new(struct perf_recording *recording);
void inferred_stops_free(struct inferred_stops *stops);

/*
 * Takes a mark that has a CPU. `turn` is that CPU's, as it was before the mark. The marks that
 * follow it, as far as they have been read, lie between it and `end`.
 */
void inferred_stops_follow(struct inferred_stops *stops, const struct perf_timeslice *timeslice,
                           const struct perf_mark *mark, const struct perf_mark *end);

/* Takes every mark of followed threads. A turn has no CPU if the event did not start for it. */
void inferred_stops_follow_unplaced(struct inferred_stops *stops, const struct perf_mark *mark);
