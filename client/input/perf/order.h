/*
 * Chooses the order in which a file's ranges are sent.
 *
 * The daemon replays all CPUs in order of time, and holds trace until a watermark says that nothing
 * earlier can come. So it holds least if ranges come in the order in which they began. An AUX
 * record says only when its range ended, so the start has to be estimated. The estimate is never
 * too late: a watermark that is too high gives wrong results, while a low one only costs memory.
 */
#pragma once

#include "client/input/perf/aux_ranges.h"

/*
 * Sorts the list, and sets each range's `earliest_start`: no trace of that range, or of any after
 * it, ran before then. That is the trace watermark to send with the range before it. `marks` are
 * the unit marks of coverage.h.
 */
void perf_order_ranges(const struct perf_setup *setup, struct perf_aux_ranges *ranges,
                       const GArray *marks);
