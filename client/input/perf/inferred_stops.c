#include "client/input/perf/inferred_stops.h"

#include "client/input/perf/positions.h"

enum {
    MAX_MARKS_AHEAD = 1024,
    MAX_RECENT_THREADS = 4096,
};

struct cpu_tracing {
    bool has_started;
    bool has_drained; /* since it last started */
    int64_t since;    /* the position of its last start or drain */
    /* For a CPU-wide event: the threads that have left the CPU since then, or NULL. */
    GHashTable *recent;
    /* For an event that follows threads. */
    bool timeslice_is_traced;
    int64_t timeslice_ended;
};

struct inferred_stops {
    const struct perf_setup *setup;
    struct perf_sideband_queue *sideband;
    GArray *cpus;
    GHashTable *unplaced; /* the timeslices under way that have no CPU, by thread */
    bool has_restarts;
    /* These are for hardware that several CPUs share. */
    int32_t last_drainer; /* the CPU that last drained, until it starts again */
    int64_t last_drain;
    bool drains_are_stops;
};

static void clear_cpu(void *cpu)
{
    g_clear_pointer(&((struct cpu_tracing *)cpu)->recent, g_hash_table_unref);
}

struct inferred_stops *inferred_stops_new(const struct perf_setup *setup,
                                          struct perf_sideband_queue *sideband)
{
    struct inferred_stops *stops = g_new0(struct inferred_stops, 1);
    stops->setup = setup;
    stops->sideband = sideband;
    stops->cpus = g_array_new(false, true, sizeof(struct cpu_tracing));
    g_array_set_clear_func(stops->cpus, clear_cpu);
    stops->unplaced = perf_timeslices_new();
    stops->last_drainer = AUXTRACE_NONE;
    return stops;
}

void inferred_stops_free(struct inferred_stops *stops)
{
    if (!stops)
        return;
    g_hash_table_unref(stops->unplaced);
    g_array_unref(stops->cpus);
    g_free(stops);
}

static bool are_apart(const struct inferred_stops *stops, int64_t earlier, int64_t later)
{
    return stops->setup->events->timed && later - earlier > PERF_SAME_KERNEL_ENTRY_NS;
}

/*
 * Called when the CPU's event starts again. Returns whether it was off for long enough that code
 * may have run.
 */
static bool was_off(struct inferred_stops *stops, const struct cpu_tracing *cpu,
                    const struct perf_mark *start)
{
    if (stops->setup->units->has_raw_trace)
        return !cpu->has_drained || are_apart(stops, cpu->since, start->position);
    /*
     * When CPUs share a sink, only the last to stop writes an AUX record, which counts for them
     * all.
     */
    if (stops->last_drainer != AUXTRACE_NONE)
        stops->drains_are_stops = are_apart(stops, stops->last_drain, start->position);
    if (stops->last_drainer == start->cpu)
        stops->last_drainer = AUXTRACE_NONE;
    return cpu->has_drained ? are_apart(stops, cpu->since, start->position)
                            : stops->drains_are_stops;
}

static void follow_cpu(struct inferred_stops *stops, struct cpu_tracing *cpu,
                       const struct perf_timeslice *timeslice, const struct perf_mark *mark)
{
    if (!cpu->recent)
        cpu->recent = perf_timeslices_new();
    bool is_too_many = g_hash_table_size(cpu->recent) >= MAX_RECENT_THREADS;
    bool ends_timeslice = mark->kind == PERF_MARK_SWITCH_OUT || mark->kind == PERF_MARK_SWITCH_IN;
    if (ends_timeslice && !is_too_many)
        perf_timeslices_add(cpu->recent, timeslice);
    if (mark->kind == PERF_MARK_START && cpu->has_started && was_off(stops, cpu, mark)) {
        perf_timeslices_add(cpu->recent, timeslice);
        perf_timeslices_report(stops->sideband, cpu->recent, cpu->since, mark->position);
        if (is_too_many || !perf_setup_records_switches(stops->setup))
            perf_timeslice_report_unknown(stops->sideband, cpu->since, mark->position);
    }
    if (mark->kind == PERF_MARK_START || mark->kind == PERF_MARK_DRAIN)
        g_hash_table_remove_all(cpu->recent);
}

static bool drain_follows(const struct inferred_stops *stops, const struct perf_mark *mark,
                          const struct perf_mark *end)
{
    for (const struct perf_mark *next = mark; next < end && next - mark < MAX_MARKS_AHEAD &&
                                              !are_apart(stops, mark->position, next->position);
         next++) {
        if (next->kind == PERF_MARK_DRAIN && next->cpu == mark->cpu)
            return true;
    }
    return false;
}

static void follow_task(struct inferred_stops *stops, struct cpu_tracing *cpu,
                        const struct perf_timeslice *timeslice, const struct perf_mark *mark,
                        const struct perf_mark *end)
{
    bool is_own_timeslice = timeslice->tid == mark->tid;
    int64_t since = MAX(timeslice->began, cpu->since);
    bool was_untraced = false;
    if (mark->kind == PERF_MARK_START) {
        was_untraced = is_own_timeslice && are_apart(stops, since, mark->position);
        cpu->timeslice_is_traced = true;
    } else if (mark->kind == PERF_MARK_SWITCH_IN && !is_own_timeslice) {
        /* The kernel can hand a running event from one thread to its sibling, with no record. */
        cpu->timeslice_is_traced &=
            !cpu->has_drained && !are_apart(stops, cpu->timeslice_ended, mark->position);
    } else if (mark->kind == PERF_MARK_SWITCH_OUT) {
        bool was_cut = cpu->has_drained && are_apart(stops, since, mark->position) &&
                       !drain_follows(stops, mark, end);
        was_untraced =
            is_own_timeslice && stops->has_restarts && (!cpu->timeslice_is_traced || was_cut);
        cpu->timeslice_ended = mark->position;
    }
    if (was_untraced && stops->setup->has_switches && !stops->setup->per_thread)
        perf_timeslice_report(stops->sideband, timeslice, AUXTRACE_UNTRACED, since, mark->position);
}

void inferred_stops_follow_unplaced(struct inferred_stops *stops, const struct perf_mark *mark)
{
    struct perf_timeslice named = {mark->position, AUXTRACE_NONE, mark->pid, mark->tid};
    const struct perf_timeslice *timeslice =
        g_hash_table_lookup(stops->unplaced, perf_timeslice_key(&named));
    bool was_untraced =
        mark->kind == PERF_MARK_START
            ? timeslice && are_apart(stops, timeslice->began, mark->position)
            : timeslice && mark->kind == PERF_MARK_SWITCH_OUT && stops->has_restarts;
    if (was_untraced && !stops->setup->per_thread)
        perf_timeslice_report(stops->sideband, timeslice, AUXTRACE_UNTRACED, timeslice->began,
                              mark->position);
    if (mark->kind == PERF_MARK_FORK || mark->kind == PERF_MARK_LOSS)
        return;
    g_hash_table_remove(stops->unplaced, perf_timeslice_key(&named));
    if (mark->kind == PERF_MARK_SWITCH_IN && mark->cpu == AUXTRACE_NONE &&
        g_hash_table_size(stops->unplaced) < MAX_RECENT_THREADS)
        perf_timeslices_add(stops->unplaced, &named);
}

void inferred_stops_follow(struct inferred_stops *stops, const struct perf_timeslice *timeslice,
                           const struct perf_mark *mark, const struct perf_mark *end)
{
    struct cpu_tracing *cpu = PERF_OF_CPU(stops->cpus, struct cpu_tracing, mark->cpu);
    if (stops->setup->follows_tasks)
        follow_task(stops, cpu, timeslice, mark, end);
    else
        follow_cpu(stops, cpu, timeslice, mark);
    if (mark->kind != PERF_MARK_START && mark->kind != PERF_MARK_DRAIN)
        return;
    cpu->since = mark->position;
    cpu->has_drained = mark->kind == PERF_MARK_DRAIN;
    if (cpu->has_drained) {
        stops->last_drainer = mark->cpu;
        stops->last_drain = mark->position;
    } else {
        stops->has_restarts |= cpu->has_started;
        cpu->has_started = true;
    }
}
