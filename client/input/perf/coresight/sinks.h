/*
 * Finds the units that share a sink, which is where CoreSight stores trace. A shared sink mixes the
 * trace of its units in formatter frames, and the kernel copies all of that to the buffer of
 * whichever CPU stops last. Any thread may call.
 */
#pragma once

#include "client/input/perf/aux_ranges.h"
#include "client/input/perf/buffer_groups.h"

/* In both, `descriptions` has a struct auxtrace_unit for each unit, in the order of the units. */

/* For a kernel that names each unit's sink, as it does since Linux 6.12. */
void coresight_sinks_join_by_name(const GArray *descriptions, struct perf_buffer_groups *groups);

/* For an older kernel: a CPU shares its sink with each unit whose trace ID is in its buffer. */
void coresight_sinks_join_by_content(const GArray *descriptions,
                                     const struct perf_aux_ranges *ranges,
                                     struct perf_buffer_groups *groups);
