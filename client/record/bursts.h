/*
 * The input of `auxtrace record`, which controls a running perf.
 *
 * Decoding is slower than tracing, so tracing is turned on only in bursts, whose lengths pacer.h
 * chooses. Turning it off is also what makes the kernel drain the trace hardware. Between bursts
 * the sideband goes on, so the daemon always knows which code is mapped. Not thread-safe.
 */
#pragma once

#include "client/input/common/format.h"
#include "client/record/child.h"
#include "client/record/perf_process.h"

/* The input borrows what it points to. */
struct bursts_setup {
    struct perf_process *perf;
    struct child *child;          /* is released once tracing is on, and ends the recording */
    double budget;                /* in percent of one core, or 0 */
    uint64_t shared_buffer_bytes; /* 0 unless CPUs share their buffers */
    bool misses_other_cpus;       /* perf has no sideband from CPUs that it does not trace */
    bool has_foreign_tids;
    bool *was_asked_to_end; /* is set if a signal, or the child's exit, ended the recording */
};

/* Takes ownership of perf's output, and reads until perf has described the trace. */
struct input *bursts_open(const struct bursts_setup *setup, const struct input_options *options,
                          GError **error);
