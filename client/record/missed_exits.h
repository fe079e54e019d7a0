/*
 * Under -C, a perf before 6.7 has no record of a thread that ends on another CPU. This finds such
 * threads in /proc and reports their ends, or the daemon would keep them all.
 */
#pragma once

#include "client/input/perf/recording.h"

/* It starts zeroed. */
struct missed_exits {
    guint living_count; /* of the last search */
    GArray *gone;       /* int32_t: those that it found gone and has yet to report; or NULL */
    int64_t found_at;   /* in monotonic time */
};

/* Call it regularly. It does nothing unless the recording keeps `living_threads`. */
void missed_exits_report(struct missed_exits *missed_exits, struct perf_recording *recording);

void missed_exits_clear(struct missed_exits *missed_exits);
