#include "client/record/missed_exits.h"

#include "client/input/perf/timeslices.h"
#include "client/record/host.h"

enum {
    /*
     * Search /proc once there are more threads than this, and more than twice as many as the last
     * search found alive.
     */
    FEW_THREADS = 1024,
    /* An exit is reported after this long, by when the thread's last records have been read. */
    DELAY_US = G_USEC_PER_SEC,
};

struct missed_exits {
    GHashTable *living; /* the pid of each thread that has had no exit, by its tid */
    guint living_count; /* how many the last search found alive */
    GArray *gone;       /* int32_t: the tids that it found gone, until they are reported; or NULL */
    int64_t found_at;   /* in monotonic time */
};

struct missed_exits *missed_exits_new(void)
{
    struct missed_exits *exits = g_new0(struct missed_exits, 1);
    exits->living = g_hash_table_new(NULL, NULL);
    return exits;
}

void missed_exits_free(struct missed_exits *exits)
{
    if (!exits)
        return;
    g_clear_pointer(&exits->gone, g_array_unref);
    g_hash_table_unref(exits->living);
    g_free(exits);
}

void missed_exits_observe(const struct perf_mark *mark, void *user_data)
{
    struct missed_exits *exits = user_data;
    if (mark->kind == PERF_MARK_EXIT)
        g_hash_table_remove(exits->living, GINT_TO_POINTER(mark->tid));
    else if (mark->kind != PERF_MARK_SWITCH_OUT && mark->pid > 0 && mark->tid > 0)
        g_hash_table_insert(exits->living, GINT_TO_POINTER(mark->tid), GINT_TO_POINTER(mark->pid));
}

static void search(struct missed_exits *exits)
{
    exits->gone = g_array_new(false, false, sizeof(int32_t));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, exits->living);
    for (void *key = NULL; g_hash_table_iter_next(&iterator, &key, NULL);) {
        int32_t tid = GPOINTER_TO_INT(key);
        if (!host_has_thread(tid))
            g_array_append_val(exits->gone, tid);
    }
    exits->living_count = g_hash_table_size(exits->living) - exits->gone->len;
    exits->found_at = g_get_monotonic_time();
}

static void report(struct missed_exits *exits, struct perf_sideband_queue *sideband,
                   int64_t position)
{
    for (guint i = 0; i < exits->gone->len; i++) {
        int32_t tid = g_array_index(exits->gone, int32_t, i);
        int32_t pid = GPOINTER_TO_INT(g_hash_table_lookup(exits->living, GINT_TO_POINTER(tid)));
        if (pid == 0 || host_has_thread(tid)) /* its own exit has come, or its ID is in use again */
            continue;
        g_hash_table_remove(exits->living, GINT_TO_POINTER(tid));
        struct perf_timeslice thread = {0, AUXTRACE_NONE, pid, tid};
        perf_timeslice_report(sideband, &thread, AUXTRACE_EXIT, position, 0);
    }
    g_clear_pointer(&exits->gone, g_array_unref);
}

void missed_exits_report(struct missed_exits *exits, struct perf_sideband_queue *sideband,
                         int64_t position)
{
    if (exits->gone && g_get_monotonic_time() - exits->found_at >= DELAY_US)
        report(exits, sideband, position);
    if (!exits->gone &&
        g_hash_table_size(exits->living) > MAX(FEW_THREADS, 2 * exits->living_count))
        search(exits);
}
