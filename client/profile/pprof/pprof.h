/*
 * Writes a profile in pprof's format, which is gzipped Protocol Buffers. It is encoded by hand,
 * because only two wire types are needed and nothing is ever decoded. Any thread may call.
 */
#pragma once

#include <jansson.h>

#include "client/base/output.h"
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
    bool with_time; /* adds the sample type "cpu", in nanoseconds */
    bool time_is_default;
};

/*
 * Gzipped, with the sample types "calls" and "instructions", the default. It has lines and inlined
 * functions if the daemon was asked for lines, srcline and inline. A profile with no time gets no
 * sample type for it.
 */
GBytes *pprof_encode(const struct profile *profile, const struct pprof_options *options);

/*
 * The same in steps, for the profile of a thread_walk. Each pprof_writer_add() writes the nodes
 * that it has at that moment. The writer borrows both arguments, and is freed when it is finished.
 */
struct pprof_writer *pprof_writer_new(const struct profile *profile,
                                      const struct pprof_options *options);
void pprof_writer_add(struct pprof_writer *writer);

/* Writes out the part of the file that is ready. pprof_writer_finish() returns only the rest. */
void pprof_writer_drain(struct pprof_writer *writer, struct output *output);

GBytes *pprof_writer_finish(struct pprof_writer *writer);

/*
 * Sets the time and duration to cover the trace of these CaptureStatuses. False if none has a date.
 */
bool pprof_set_times(struct pprof_options *options, const json_t *statuses);
