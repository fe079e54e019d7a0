/* Writes a profile in pprof's format. Any thread may call. */
#pragma once

#include "client/profile/profile.h"

struct pprof_options {
    int64_t time_nanos; /* Unix time, or 0 */
    int64_t duration_nanos;
    /* Samples have the labels capture, comm, pid, tid and the capture's own, unless: */
    bool no_capture_labels;
    bool no_thread_ids;
};

/*
 * Gzipped, with the sample types "calls" and "instructions", the default. It has lines and inlined
 * functions if the daemon was asked for blocks, srcline and inline.
 */
GBytes *pprof_encode(const Profile *profile, const struct pprof_options *options);
