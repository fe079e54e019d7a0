/* Works out which CPUs share a sink, so that the buffer of one may hold the trace of another. */
#pragma once

#include "client/input/perf/aux_ranges.h"

typedef struct perf_sinks PerfSinks;

/* Borrows the recording, whose units are known. At first each CPU has a sink of its own. */
PerfSinks *perf_sinks_new(const PerfRecording *recording);
void perf_sinks_free(PerfSinks *sinks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfSinks, perf_sinks_free)

/* Joins settled units by their sinks' names or, if there are none, by reading framed trace. */
void perf_sinks_learn(PerfSinks *sinks, const PerfAuxRanges *ranges);

/* Groups are numbered from 0 to the number of units, which is the group of unknown CPUs. */
guint perf_sinks_group(const PerfSinks *sinks, int32_t cpu);
bool perf_sinks_is_shared(const PerfSinks *sinks, guint group);
