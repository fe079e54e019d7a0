/* What the files that follow perf's marks share. One thread. */
#pragma once

#include "client/input/perf/recording.h"

/* A thread's stay on a CPU. */
struct perf_timeslice {
    int64_t began;
    int32_t cpu;
    int32_t pid;
    int32_t tid; /* AUXTRACE_NONE while no thread that perf follows is there */
};

/* Whether the recording has a record of each switch. */
static inline bool perf_timeslices_are_known(const struct perf_recording *recording)
{
    return recording->has_switches || recording->events->records_switches;
}

/* Adds sideband about the turn's thread. `until` is for AUXTRACE_UNTRACED. */
static inline void perf_timeslice_report(struct perf_recording *recording,
                                         const struct perf_timeslice *timeslice,
                                         enum auxtrace_sideband_type type, int64_t position,
                                         int64_t until)
{
    struct perf_sideband sideband = {.record = {type, timeslice->pid, timeslice->tid,
                                                timeslice->cpu, position,
                                                .until = MAX(position, until)}};
    g_array_append_val(recording->sideband, sideband);
}

static inline void perf_report_anyone_untraced(struct perf_recording *recording, int64_t from,
                                               int64_t until)
{
    static const struct perf_timeslice anyone = {0, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE};
    perf_timeslice_report(recording, &anyone, AUXTRACE_UNTRACED, from, until);
}

/* A set of threads, each with a turn of its own. Every CPU has its own idle task. */
static inline GHashTable *perf_threads_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

static inline void *perf_thread_key(const struct perf_timeslice *timeslice)
{
    return GINT_TO_POINTER(timeslice->tid > 0 ? timeslice->tid : -1 - timeslice->cpu);
}

static inline void perf_threads_add(GHashTable *threads, const struct perf_timeslice *timeslice)
{
    if (timeslice->pid >= 0 && timeslice->tid >= 0 &&
        !g_hash_table_contains(threads, perf_thread_key(timeslice)))
        g_hash_table_insert(threads, perf_thread_key(timeslice),
                            g_memdup2(timeslice, sizeof *timeslice));
}

/* Reports that they all ran untraced, and empties the set. */
static inline void perf_threads_report(struct perf_recording *recording, GHashTable *threads,
                                       int64_t from, int64_t until)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, threads);
    for (void *timeslice = NULL; g_hash_table_iter_next(&iterator, NULL, &timeslice);)
        perf_timeslice_report(recording, timeslice, AUXTRACE_UNTRACED, from, until);
    g_hash_table_remove_all(threads);
}

/* The element for a CPU of an array that has one for each, and clears new ones. */
#define PERF_OF_CPU(array, type, cpu)                                                              \
    (&g_array_index((guint)(cpu) < (array)->len ? (array)                                          \
                                                : g_array_set_size(array, (guint)(cpu) + 1),       \
                    type, cpu))
