/*
 * Writes a profile in pprof's format, which is gzipped Protocol Buffers. It is encoded by hand,
 * because only two wire types are needed and nothing is ever decoded. Any thread may call.
 */
#pragma once

#include <jansson.h>

#include "client/profile/profile.h"

struct pprof_options {
    int64_t time_nanos; /* Unix time, or 0 */
    int64_t duration_nanos;
    /* A sample's labels are capture, service_name, comm, pid, tid and the capture's own. */
    bool only_comm;
    bool no_thread_ids; /* leaves out pid and tid */
    /*
     * A deeper stack keeps its two ends, with one frame in place of the rest. It is 0 for no limit,
     * or else at least 4.
     */
    int32_t max_depth;
};

/*
 * Gzipped, with the sample types "calls" and "instructions", the default. It has lines and inlined
 * functions if the daemon was asked for blocks, srcline and inline.
 */
GBytes *pprof_encode(const struct profile *profile, const struct pprof_options *options);

/*
 * Sets the time and duration to cover the trace of these CaptureStatuses. False if none has a date.
 */
bool pprof_set_times(struct pprof_options *options, const json_t *statuses);
