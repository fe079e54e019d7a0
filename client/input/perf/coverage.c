#include "client/input/perf/coverage.h"

#include "client/input/perf/inferred_stops.h"
#include "client/input/perf/known_stops.h"
#include "client/input/perf/positions.h"

enum {
    /*
     * Timestamps are rounded down to a tick, so trace can seem to come just before its start
     * record.
     */
    LONGEST_TICK_NS = 1000
};

struct perf_coverage {
    const struct perf_setup *setup;
    struct perf_sideband_queue *sideband;
    GArray *timeslices;        /* struct perf_timeslice, by CPU */
    GArray *is_reported;       /* bool, by CPU: the daemon has been told of its timeslice */
    GHashTable *cpu_of_thread; /* where the thread last started or switched in, until it leaves */
    struct known_stops *known; /* or NULL */
    struct inferred_stops *inferred;
    int64_t followed_until;
};

struct perf_coverage *perf_coverage_new(const struct perf_setup *setup,
                                        struct perf_sideband_queue *sideband, bool knows_stops)
{
    struct perf_coverage *coverage = g_new0(struct perf_coverage, 1);
    coverage->setup = setup;
    coverage->sideband = sideband;
    coverage->timeslices = g_array_new(false, false, sizeof(struct perf_timeslice));
    coverage->is_reported = g_array_new(false, true, sizeof(bool));
    coverage->cpu_of_thread = g_hash_table_new(NULL, NULL);
    coverage->known = knows_stops ? known_stops_new(sideband, coverage->timeslices) : NULL;
    coverage->inferred = inferred_stops_new(setup, sideband);
    return coverage;
}

void perf_coverage_free(struct perf_coverage *coverage)
{
    if (!coverage)
        return;
    inferred_stops_free(coverage->inferred);
    known_stops_free(coverage->known);
    g_hash_table_unref(coverage->cpu_of_thread);
    g_array_unref(coverage->is_reported);
    g_array_unref(coverage->timeslices);
    g_free(coverage);
}

static struct perf_timeslice *timeslice_on(struct perf_coverage *coverage, int32_t cpu)
{
    while (coverage->timeslices->len <= (guint)cpu) {
        struct perf_timeslice none = {0, (int32_t)coverage->timeslices->len, AUXTRACE_NONE,
                                      AUXTRACE_NONE};
        g_array_append_val(coverage->timeslices, none);
    }
    return &g_array_index(coverage->timeslices, struct perf_timeslice, cpu);
}

/*
 * Fills in a mark's CPU from where its thread last started. Only the trace event's own records are
 * sure to name a CPU.
 */
static void find_cpu(struct perf_coverage *coverage, struct perf_mark *mark)
{
    if (!coverage->setup->follows_tasks)
        return;
    void *key = GINT_TO_POINTER(mark->tid);
    void *cpu = NULL;
    bool arrives = mark->kind == PERF_MARK_START || mark->kind == PERF_MARK_SWITCH_IN;
    if (arrives && mark->cpu != AUXTRACE_NONE)
        g_hash_table_insert(coverage->cpu_of_thread, key, GINT_TO_POINTER(mark->cpu));
    else if (mark->cpu == AUXTRACE_NONE &&
             g_hash_table_lookup_extended(coverage->cpu_of_thread, key, NULL, &cpu))
        mark->cpu = GPOINTER_TO_INT(cpu);
    if (mark->kind == PERF_MARK_SWITCH_OUT || mark->kind == PERF_MARK_EXIT)
        g_hash_table_remove(coverage->cpu_of_thread, key);
}

static bool is_between_bursts(const struct perf_coverage *coverage)
{
    return coverage->known && known_stops_all_are_off(coverage->known);
}

static int64_t date_start(const struct perf_coverage *coverage, const struct perf_timeslice *before,
                          int64_t position)
{
    if (!perf_setup_clock(coverage->setup))
        return position;
    return CLAMP(before->began + 1, position - LONGEST_TICK_NS, position);
}

/*
 * Switches between bursts are left out: they are most of a busy machine's records, and of no use.
 */
static void change_timeslice(struct perf_coverage *coverage, const struct perf_mark *mark)
{
    struct perf_timeslice *timeslice = timeslice_on(coverage, mark->cpu);
    bool *is_reported = PERF_OF_CPU(coverage->is_reported, bool, mark->cpu);
    struct perf_timeslice named = {mark->position, mark->cpu, mark->pid, mark->tid};
    bool leaves = mark->kind == PERF_MARK_SWITCH_OUT;
    /* A thread that has been reaped has no IDs, but its timeslice still ends. */
    const struct perf_timeslice *subject = leaves && mark->tid < 0 ? timeslice : &named;
    bool is_early = mark->kind == PERF_MARK_START && timeslice->tid == AUXTRACE_NONE;
    bool is_wanted = !is_between_bursts(coverage) || (leaves && *is_reported);
    if (is_wanted && subject->pid >= 0 && subject->tid >= 0)
        perf_timeslice_report(
            coverage->sideband, subject, leaves ? AUXTRACE_SWITCH_OUT : AUXTRACE_SWITCH_IN,
            is_early ? date_start(coverage, timeslice, mark->position) : mark->position, 0);
    *is_reported = is_wanted && !leaves;
    if (leaves || mark->pid < 0 || mark->tid < 0)
        *timeslice =
            (struct perf_timeslice){mark->position, mark->cpu, AUXTRACE_NONE, AUXTRACE_NONE};
    else if (timeslice->tid != mark->tid)
        *timeslice = named;
}

static void report_timeslices(struct perf_coverage *coverage, int64_t position)
{
    for (guint cpu = 0; cpu < coverage->timeslices->len; cpu++) {
        const struct perf_timeslice *timeslice =
            &g_array_index(coverage->timeslices, struct perf_timeslice, cpu);
        bool *is_reported = PERF_OF_CPU(coverage->is_reported, bool, cpu);
        if (timeslice->tid != AUXTRACE_NONE && !*is_reported)
            perf_timeslice_report(coverage->sideband, timeslice, AUXTRACE_SWITCH_IN,
                                  date_start(coverage, timeslice, position), 0);
        *is_reported = timeslice->tid != AUXTRACE_NONE;
    }
}

/*
 * When perf follows threads, the event is turned on for each thread in turn. So even with known
 * stops, its starts must be inferred.
 */
static bool needs_inference(const struct perf_coverage *coverage, const struct perf_mark *mark)
{
    return !coverage->known ||
           (coverage->setup->follows_tasks && (mark->kind != PERF_MARK_SWITCH_OUT ||
                                               !known_stops_is_off(coverage->known, mark->cpu)));
}

static bool changes_timeslice(const struct perf_setup *setup, const struct perf_mark *mark)
{
    /* Without switch records we would not see the thread leave, unless the event follows it. */
    if (mark->kind == PERF_MARK_START)
        return setup->follows_tasks || perf_setup_records_switches(setup);
    return mark->kind == PERF_MARK_SWITCH_IN || mark->kind == PERF_MARK_SWITCH_OUT;
}

static int64_t end_of_stopping(const struct perf_mark *mark, const struct perf_mark *end)
{
    while (mark + 1 < end && mark->kind != PERF_MARK_STOPPED)
        mark++;
    return mark->position;
}

static void follow(struct perf_coverage *coverage, const struct perf_mark *mark,
                   const struct perf_mark *end)
{
    if (coverage->setup->follows_tasks)
        inferred_stops_follow_unplaced(coverage->inferred, mark);
    if (mark->cpu != AUXTRACE_NONE && needs_inference(coverage, mark))
        inferred_stops_follow(coverage->inferred, timeslice_on(coverage, mark->cpu), mark, end);
    if (mark->cpu != AUXTRACE_NONE && changes_timeslice(coverage->setup, mark))
        change_timeslice(coverage, mark);
    if (!coverage->known)
        return;
    bool was_between_bursts = is_between_bursts(coverage);
    known_stops_follow(coverage->known, mark,
                       mark->kind == PERF_MARK_STOPPING ? end_of_stopping(mark, end) : 0);
    if (was_between_bursts && !is_between_bursts(coverage))
        report_timeslices(coverage, mark->position);
}

static bool shows_unit(const struct perf_setup *setup, const struct perf_mark *mark)
{
    bool is_switch = mark->kind == PERF_MARK_SWITCH_IN || mark->kind == PERF_MARK_SWITCH_OUT;
    return is_switch ? setup->follows_tasks : mark->kind != PERF_MARK_FORK;
}

/* With -C, a perf before 6.7 has no records from the CPUs that it does not trace. */
static bool has_unwatched_cpus(const struct perf_setup *setup)
{
    guint traced = setup->units->list->len;
    bool watches_all = setup->sees_untraced_cpus || g_hash_table_size(setup->events->cpus) > traced;
    return setup->features->online_cpus > traced &&
           !(watches_all && perf_setup_records_switches(setup));
}

/*
 * If trace has no times, the daemon could wrongly match it with a stack sample from between bursts.
 */
static bool was_traced(const struct perf_sample *sample, void *known)
{
    return sample->cpu == AUXTRACE_NONE || known_stops_was_on(known, sample->cpu, sample->position);
}

void perf_coverage_advance(struct perf_coverage *coverage, GArray *marks, int64_t until,
                           GArray *unit_marks)
{
    g_array_sort(marks, perf_positions_compare);
    struct perf_mark *all = (void *)marks->data;
    guint used = 0;
    for (; used < marks->len && all[used].position <= until; used++) {
        find_cpu(coverage, &all[used]);
        follow(coverage, &all[used], all + marks->len);
        if (shows_unit(coverage->setup, &all[used]))
            g_array_append_val(unit_marks, all[used]);
    }
    g_array_remove_range(marks, 0, used);
    if (coverage->known)
        perf_sideband_queue_filter_samples(coverage->sideband, was_traced, coverage->known);
    if (until > coverage->followed_until && has_unwatched_cpus(coverage->setup))
        perf_timeslice_report_unknown(coverage->sideband, coverage->followed_until, until);
    coverage->followed_until = MAX(coverage->followed_until, until);
}
