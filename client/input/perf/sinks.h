/* Works out which CPUs share a sink, so that the buffer of one may hold the trace of another. */
#pragma once

#include "client/input/perf/aux_ranges.h"

struct perf_sinks;

/* Borrows the recording, whose units are known. At first each CPU has a sink of its own. */
struct perf_sinks *perf_sinks_new(const struct perf_recording *recording);
void perf_sinks_free(struct perf_sinks *sinks);
typedef struct perf_sinks PerfSinks;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfSinks, perf_sinks_free)

/* Joins settled units by their sinks' names or, if there are none, by reading framed trace. */
void perf_sinks_learn(struct perf_sinks *sinks, const struct perf_aux_ranges *ranges);

/* Groups are numbered from 0 to the number of units, which is the group of unknown CPUs. */
guint perf_sinks_group(const struct perf_sinks *sinks, int32_t cpu);
bool perf_sinks_is_shared(const struct perf_sinks *sinks, guint group);
