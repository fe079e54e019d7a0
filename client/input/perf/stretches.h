/* Cuts the trace that perf copied into the stretches that its AUX records describe. One thread. */
#pragma once

#include "client/input/perf/recording.h"

struct perf_stretch {
    int64_t earliest_start;  /* see order.h */
    struct auxtrace_aux aux; /* without bytes and watermarks */
    guint first_span;
    guint span_count;
};

typedef struct perf_stretches {
    const PerfRecording *recording;
    GArray *list;  /* struct perf_stretch */
    GArray *spans; /* struct auxtrace_bytes, in the recording's copies */
    uint64_t bytes;
    GHashTable *rings; /* how far each has been cut */
} PerfStretches;

/* Borrows the recording. */
PerfStretches *perf_stretches_new(const PerfRecording *recording);
void perf_stretches_free(PerfStretches *stretches);

/* Replaces the list with the stretches of the recording's first `count` AUX records. */
void perf_stretches_cut(PerfStretches *stretches, guint count);

/* NULL for a stretch whose bytes are all lost. */
const struct auxtrace_bytes *perf_stretch_spans(const PerfStretches *stretches,
                                                const struct perf_stretch *stretch);

/* Whether perf has copied as far as the end of this record. */
bool perf_stretches_can_cut(const PerfStretches *stretches, const struct perf_aux *aux);

/* Whether the records that were cut reach the end of this copy. */
bool perf_stretches_have_used(const PerfStretches *stretches, const struct perf_copy *copy);
