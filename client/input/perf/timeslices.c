#include "client/input/perf/timeslices.h"

void perf_timeslice_report(struct perf_sideband_queue *sideband,
                           const struct perf_timeslice *timeslice, enum auxtrace_sideband_type type,
                           int64_t position, int64_t until)
{
    struct auxtrace_sideband record = {
        .type = type,
        .pid = timeslice->pid,
        .tid = timeslice->tid,
        .cpu = timeslice->cpu,
        .position = position,
        .until = MAX(position, until),
    };
    perf_sideband_queue_add(sideband, record);
}

void perf_timeslice_report_unknown(struct perf_sideband_queue *sideband, int64_t from,
                                   int64_t until)
{
    static const struct perf_timeslice anyone = {0, AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE};
    perf_timeslice_report(sideband, &anyone, AUXTRACE_UNTRACED, from, until);
}

GHashTable *perf_timeslices_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

/* Each CPU has an idle task of its own, and they all have the ID 0. */
void *perf_timeslice_key(const struct perf_timeslice *timeslice)
{
    return GINT_TO_POINTER(timeslice->tid > 0 ? timeslice->tid : -1 - timeslice->cpu);
}

void perf_timeslices_add(GHashTable *threads, const struct perf_timeslice *timeslice)
{
    void *key = perf_timeslice_key(timeslice);
    if (timeslice->pid >= 0 && timeslice->tid >= 0 && !g_hash_table_contains(threads, key))
        g_hash_table_insert(threads, key, g_memdup2(timeslice, sizeof *timeslice));
}

void perf_timeslices_report(struct perf_sideband_queue *sideband, GHashTable *threads, int64_t from,
                            int64_t until)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, threads);
    for (void *timeslice = NULL; g_hash_table_iter_next(&iterator, NULL, &timeslice);)
        perf_timeslice_report(sideband, timeslice, AUXTRACE_UNTRACED, from, until);
    g_hash_table_remove_all(threads);
}
