#include "client/record/missed_exits.h"

#include "client/input/perf/timeslices.h"
#include "client/record/host.h"

enum {
    FEW_THREADS = 1024,
    /* By then, the last records of a thread that had gone have been read. */
    DELAY_US = G_USEC_PER_SEC,
};

static void search(struct missed_exits *missed_exits, GHashTable *living)
{
    missed_exits->gone = g_array_new(false, false, sizeof(int32_t));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, living);
    for (void *key = NULL; g_hash_table_iter_next(&iterator, &key, NULL);) {
        int32_t tid = GPOINTER_TO_INT(key);
        if (!host_has_thread(tid))
            g_array_append_val(missed_exits->gone, tid);
    }
    missed_exits->living_count = g_hash_table_size(living) - missed_exits->gone->len;
    missed_exits->found_at = g_get_monotonic_time();
}

static void report(const GArray *gone, struct perf_recording *recording)
{
    for (guint i = 0; i < gone->len; i++) {
        int32_t tid = g_array_index(gone, int32_t, i);
        int32_t pid =
            GPOINTER_TO_INT(g_hash_table_lookup(recording->living_threads, GINT_TO_POINTER(tid)));
        if (pid == 0 || host_has_thread(tid)) /* its end has come, or its ID is in use again */
            continue;
        g_hash_table_remove(recording->living_threads, GINT_TO_POINTER(tid));
        struct perf_timeslice thread = {0, AUXTRACE_NONE, pid, tid};
        perf_timeslice_report(recording, &thread, AUXTRACE_EXIT, recording->latest + 1, 0);
    }
}

void missed_exits_report(struct missed_exits *missed_exits, struct perf_recording *recording)
{
    GHashTable *living = recording->living_threads;
    if (missed_exits->gone && g_get_monotonic_time() - missed_exits->found_at >= DELAY_US) {
        report(missed_exits->gone, recording);
        missed_exits_clear(missed_exits);
    }
    if (living && !missed_exits->gone &&
        g_hash_table_size(living) > MAX(FEW_THREADS, 2 * missed_exits->living_count))
        search(missed_exits, living);
}

void missed_exits_clear(struct missed_exits *missed_exits)
{
    g_clear_pointer(&missed_exits->gone, g_array_unref);
}
