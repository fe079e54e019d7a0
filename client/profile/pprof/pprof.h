/*
 * Writes a profile in pprof's format, which is gzipped Protocol Buffers. It is encoded by hand, as
 * it needs only two wire types and no reading. Any thread may call.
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
    /* A deeper stack keeps its two ends, and one frame for the rest. 0, or else at least 4. */
    int32_t max_depth;
};

/*
 * Gzipped, with the sample types "calls" and "instructions", the default. It has lines and inlined
 * functions if the daemon was asked for blocks, srcline and inline.
 */
GBytes *pprof_encode(const struct profile *profile, const struct pprof_options *options);

/* Dates it from the first to the last trace of these CaptureStatuses. False if none has a date. */
bool pprof_set_times(struct pprof_options *options, const json_t *statuses);
