/*
 * Matches the trace that perf copied with the kernel's records about it.
 *
 * The kernel puts trace in a ring buffer, and writes an AUX record for each uninterrupted period of
 * tracing. Separately, perf copies out whatever is new in the buffer, as an AUXTRACE record. Both
 * count offsets from the first byte that the buffer ever held, but their bounds need not agree.
 * Cutting the copies at the bounds of the AUX records gives ranges, which are what the daemon is
 * sent. A record whose bytes were partly lost gives several. Not thread-safe.
 */
#pragma once

#include "client/input/perf/setup.h"

struct perf_aux_record {
    int64_t position; /* when the period ended */
    /*
     * The daemon needs the sideband up to here before it decodes this trace. It is the latest
     * position at the end of the next round, and AUXTRACE_NONE until that is known.
     */
    int64_t horizon;
    uint64_t offset;
    uint64_t size;
    uint64_t flags;
    int32_t cpu;
    int32_t tid;
    bool is_raw;
    bool is_of_one_thread;
    guint round;
    uint64_t losses; /* how many LOST records came before it */
};

/* An AUXTRACE record. */
struct perf_aux_copy {
    uint64_t offset;
    struct auxtrace_bytes bytes;
    int32_t cpu; /* AUXTRACE_NONE in per-thread mode */
    int32_t tid;
    int64_t position;
    guint round;
    bool is_described; /* we have made up an AUX record for it */
};

struct perf_aux_range {
    int64_t earliest_start;  /* see order.h */
    struct auxtrace_aux aux; /* without its bytes and watermarks */
    guint first_span;
    guint span_count;
};

struct perf_aux_ranges {
    GArray *list;   /* struct perf_aux_range, from the last cut. The caller may sort it */
    uint64_t bytes; /* of all ranges so far */

    /* The rest is private. */
    const struct perf_setup *setup;
    GArray *spans;     /* struct auxtrace_bytes: parts of copies */
    GHashTable *rings; /* struct ring_progress: how far each ring buffer has been cut */
};

/* Borrows the setup. */
struct perf_aux_ranges *perf_aux_ranges_new(const struct perf_setup *setup);
void perf_aux_ranges_free(struct perf_aux_ranges *ranges);

/* Replaces the list with the ranges of the first `count` records, cut from an array of copies. */
void perf_aux_ranges_cut(struct perf_aux_ranges *ranges, const GArray *records, guint count,
                         const GArray *copies);

/* Passes over a record in place of cutting it. The next one is then not taken to follow a loss. */
void perf_aux_ranges_skip(struct perf_aux_ranges *ranges, const struct perf_aux_record *aux);

/* Returns the spans that hold the range's bytes, in order. NULL if the bytes were all lost. */
const struct auxtrace_bytes *perf_aux_ranges_spans(const struct perf_aux_ranges *ranges,
                                                   const struct perf_aux_range *range);

/* Whether perf has copied as far as the end of this record. */
bool perf_aux_ranges_can_cut(const struct perf_aux_ranges *ranges,
                             const struct perf_aux_record *aux, const GArray *copies);

/* Whether the records that were cut reach the end of this copy. */
bool perf_aux_ranges_have_used(const struct perf_aux_ranges *ranges,
                               const struct perf_aux_copy *copy);
