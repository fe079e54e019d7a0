/*
 * Puts stretches in the order that lets the daemon replay by time while holding little trace. A
 * record says only when its stretch ended, so the start is estimated, and never too late: a
 * watermark that is too high would break exactness, while one too low only costs memory.
 */
#pragma once

#include "client/input/perf/aux_ranges.h"

/*
 * Sorts the list. Afterwards no trace of a stretch, or of any after it, ran before its
 * earliest_start, which is therefore the trace watermark for the stretch before it. The marks are
 * those of units, in order.
 */
void perf_order_ranges(struct perf_aux_ranges *ranges, const GArray *marks);
