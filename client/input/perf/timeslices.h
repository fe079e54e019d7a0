/* Timeslices, and sets of threads, for the code that processes marks (mark.h). Not thread-safe. */
#pragma once

#include "client/input/perf/sideband_queue.h"

/* One thread's time on one CPU. */
struct perf_timeslice {
    int64_t began;
    int32_t cpu;
    int32_t pid;
    int32_t tid; /* AUXTRACE_NONE while no thread that perf follows is on the CPU */
};

/* Adds sideband about the timeslice's thread. `until` is only for AUXTRACE_UNTRACED. */
void perf_timeslice_report(struct perf_sideband_queue *sideband,
                           const struct perf_timeslice *timeslice, enum auxtrace_sideband_type type,
                           int64_t position, int64_t until);

/* Adds sideband that says that any thread may have run untraced. */
void perf_timeslice_report_unknown(struct perf_sideband_queue *sideband, int64_t from,
                                   int64_t until);

/*
 * A set of threads is a hash table with one timeslice for each thread, under perf_timeslice_key().
 */
GHashTable *perf_timeslices_new(void);
void *perf_timeslice_key(const struct perf_timeslice *timeslice);

/* Keeps a copy, unless the thread is unknown or is in the set already. */
void perf_timeslices_add(GHashTable *threads, const struct perf_timeslice *timeslice);

/* Reports that all threads of the set ran untraced, and empties it. */
void perf_timeslices_report(struct perf_sideband_queue *sideband, GHashTable *threads, int64_t from,
                            int64_t until);

/* A pointer to a CPU's element in a GArray that clears new elements. The array grows to fit. */
#define PERF_OF_CPU(array, type, cpu)                                                              \
    (&g_array_index((guint)(cpu) < (array)->len ? (array)                                          \
                                                : g_array_set_size(array, (guint)(cpu) + 1),       \
                    type, cpu))
