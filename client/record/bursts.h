/* The input that runs perf: it turns tracing on and off, and sends what comes. One thread. */
#pragma once

#include "client/input/common/format.h"
#include "client/record/child.h"
#include "client/record/perf_process.h"

/* The input borrows what it points to. */
struct bursts_setup {
    struct perf_process *perf;
    struct child *child;          /* is released once tracing is on, and ends the recording */
    double budget;                /* in percent of one core, or 0 */
    uint64_t shared_buffer_bytes; /* 0 unless the sink is shared */
    bool misses_other_cpus;       /* perf has no sideband from those that it does not trace */
    bool has_foreign_tids;
    bool *was_asked_to_end; /* is set unless perf ends by itself */
};

/* Takes perf's output, and reads its start. */
struct input *bursts_open(const struct bursts_setup *setup, const struct input_options *options,
                          GError **error);
