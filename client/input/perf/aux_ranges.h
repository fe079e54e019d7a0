/* Cuts the trace that perf copied into the stretches that its AUX records describe. One thread. */
#pragma once

#include "client/input/perf/recording.h"

struct perf_aux_range {
    int64_t earliest_start;  /* see order.h */
    struct auxtrace_aux aux; /* without bytes and watermarks */
    guint first_span;
    guint span_count;
};

struct perf_aux_ranges {
    const struct perf_recording *recording;
    GArray *list;  /* struct perf_stretch */
    GArray *spans; /* struct auxtrace_bytes, in the recording's copies */
    uint64_t bytes;
    GHashTable *rings; /* how far each has been cut */
};

/* Borrows the recording. */
struct perf_aux_ranges *perf_aux_ranges_new(const struct perf_recording *recording);
void perf_aux_ranges_free(struct perf_aux_ranges *ranges);

/* Replaces the list with the stretches of the recording's first `count` AUX records. */
void perf_aux_ranges_cut(struct perf_aux_ranges *ranges, guint count);

/* NULL for a stretch whose bytes are all lost. */
const struct auxtrace_bytes *perf_aux_ranges_spans(const struct perf_aux_ranges *ranges,
                                                   const struct perf_aux_range *range);

/* Whether perf has copied as far as the end of this record. */
bool perf_aux_ranges_can_cut(const struct perf_aux_ranges *ranges,
                             const struct perf_aux_record *aux);

/* Whether the records that were cut reach the end of this copy. */
bool perf_aux_ranges_have_used(const struct perf_aux_ranges *ranges,
                               const struct perf_aux_copy *copy);
