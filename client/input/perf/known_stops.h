/*
 * Finds the threads that run untraced between bursts, when the marks say when tracing stops. It
 * names each at most once for each time that it was traced, so the daemon's work grows with the
 * trace and not with the time between bursts. One thread.
 */
#pragma once

#include "client/input/perf/timeslices.h"

struct known_stops;

/* Borrows the recording, and each CPU's current struct perf_turn. Tracing is off at first. */
struct known_stops *known_stops_new(struct perf_recording *recording, const GArray *timeslices);
void known_stops_free(struct known_stops *stops);

/* Call once `turns` shows the mark. For PERF_MARK_STOPPING, `until` is when tracing has stopped. */
void known_stops_follow(struct known_stops *stops, const struct perf_mark *mark, int64_t until);

/* Whether no CPU is traced; and whether this one has not been since the last stop. */
bool known_stops_all_are_off(const struct known_stops *stops);
bool known_stops_is_off(const struct known_stops *stops, int32_t cpu);

/* Whether the CPU was traced at the position, in the last burst. */
bool known_stops_was_on(const struct known_stops *stops, int32_t cpu, int64_t position);
