/*
 * Finds the threads that run untraced between bursts of tracing, when marks say where each burst
 * ends. Once a thread has been reported, it is not reported again until it has been traced again.
 * So the daemon's work grows with the trace, and not with the time between bursts. Not thread-safe.
 */
#pragma once

#include "client/input/perf/mark.h"
#include "client/input/perf/timeslices.h"

struct known_stops;

/*
 * Borrows the queue, to which it adds, and the array of each CPU's current struct perf_timeslice.
 * Tracing is off at first.
 */
struct known_stops *known_stops_new(struct perf_sideband_queue *sideband, const GArray *timeslices);
void known_stops_free(struct known_stops *stops);

/*
 * Handles a mark, after it has been applied to the timeslices. For PERF_MARK_STOPPING, `until` is
 * the position by which tracing had stopped.
 */
void known_stops_follow(struct known_stops *stops, const struct perf_mark *mark, int64_t until);

/* Whether no CPU is being traced. */
bool known_stops_all_are_off(const struct known_stops *stops);

/* Whether this CPU has not started to trace since the last stop. */
bool known_stops_is_off(const struct known_stops *stops, int32_t cpu);

/* Whether the position is within the CPU's part of the last burst. */
bool known_stops_was_on(const struct known_stops *stops, int32_t cpu, int64_t position);
