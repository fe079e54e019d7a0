#include "client/input/perf/order.h"

#include "client/input/perf/buffer_groups.h"
#include "client/input/perf/mark.h"
#include "client/input/perf/positions.h"

/*
 * When one group of CPUs traced. It is updated as the group's ranges are visited in order of
 * position.
 */
struct group_timing {
    GArray *starts; /* int64_t, ascending: when one of the CPUs began tracing */
    guint next_start;
    /* Where its last three ranges ended, newest first and without repeats; or AUXTRACE_NONE. */
    int64_t ends[3];
    int64_t earliest_of_rest;
};

static int compare_positions(const void *a, const void *b)
{
    return perf_positions_compare(&((const struct perf_aux_range *)a)->aux.position,
                                  &((const struct perf_aux_range *)b)->aux.position);
}

static void clear_timing(void *group)
{
    g_array_unref(((struct group_timing *)group)->starts);
}

static struct group_timing *timing_at(GArray *timings, guint index)
{
    return &g_array_index(timings, struct group_timing, index);
}

static GArray *new_timings(const struct perf_setup *setup, const struct perf_buffer_groups *groups,
                           const GArray *marks)
{
    GArray *timings = g_array_new(false, false, sizeof(struct group_timing));
    g_array_set_clear_func(timings, clear_timing);
    for (guint i = 0; i <= setup->units->list->len; i++) {
        struct group_timing group = {
            .starts = g_array_new(false, false, sizeof(int64_t)),
            .ends = {AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE},
            .earliest_of_rest = INT64_MAX,
        };
        g_array_append_val(timings, group);
    }
    for (guint i = 0; i < marks->len; i++) {
        const struct perf_mark *start = &g_array_index(marks, struct perf_mark, i);
        if (start->kind == PERF_MARK_START)
            g_array_append_val(
                timing_at(timings, perf_buffer_groups_of_cpu(groups, start->cpu))->starts,
                start->position);
    }
    return timings;
}

static void note_end(struct group_timing *group, int64_t position)
{
    if (position == group->ends[0])
        return;
    group->ends[2] = group->ends[1];
    group->ends[1] = group->ends[0];
    group->ends[0] = position;
}

/* A CPU with its own sink is off from the end of one range until its next ITRACE_START. */
static int64_t start_alone(struct group_timing *group)
{
    int64_t previous_end = MAX(group->ends[1], 0);
    for (; group->next_start < group->starts->len; group->next_start++) {
        int64_t start = g_array_index(group->starts, int64_t, group->next_start);
        if (start >= previous_end)
            return start < group->ends[0] ? start : previous_end;
    }
    return previous_end;
}

static int64_t first_start(const struct group_timing *group)
{
    return group->starts->len > 0 ? g_array_index(group->starts, int64_t, 0) : 0;
}

/*
 * Other CPUs keep tracing while a shared sink is drained, so a range may begin before the previous
 * one ended. Use the end of the range before that.
 */
static int64_t start_shared(const struct group_timing *group)
{
    return group->ends[2] != AUXTRACE_NONE ? group->ends[2] : first_start(group);
}

/* In per-thread mode, a thread's buffer may have been filling while other threads' were drained. */
static int64_t start_of_thread(GHashTable *last_of_thread, const struct group_timing *group,
                               struct perf_aux_range *range)
{
    const struct perf_aux_range *last = g_hash_table_lookup(last_of_thread, &range->aux.tid);
    g_hash_table_insert(last_of_thread, &range->aux.tid, range);
    return last ? last->aux.position : first_start(group);
}

static void estimate_starts(const struct perf_setup *setup, GArray *list,
                            const struct perf_buffer_groups *groups, const GArray *marks)
{
    g_autoptr(GArray) timings = new_timings(setup, groups, marks);
    g_autoptr(GHashTable) last_of_thread = g_hash_table_new(g_int_hash, g_int_equal);
    for (guint i = 0; i < list->len; i++) {
        struct perf_aux_range *range = &g_array_index(list, struct perf_aux_range, i);
        guint index = perf_buffer_groups_of_cpu(groups, range->aux.cpu);
        struct group_timing *group = timing_at(timings, index);
        note_end(group, range->aux.position);
        int64_t start =
            perf_buffer_groups_is_shared(groups, index) ? start_shared(group) : start_alone(group);
        if (setup->per_thread) {
            int64_t own_start = start_of_thread(last_of_thread, group, range);
            start = MIN(start, own_start);
        }
        range->earliest_start = MIN(start, range->aux.position);
    }
    /* Make each group's estimates ascend, so that sorting by them keeps its order. */
    for (guint i = list->len; i-- > 0;) {
        struct perf_aux_range *range = &g_array_index(list, struct perf_aux_range, i);
        struct group_timing *group =
            timing_at(timings, perf_buffer_groups_of_cpu(groups, range->aux.cpu));
        group->earliest_of_rest = MIN(group->earliest_of_rest, range->earliest_start);
        range->earliest_start = group->earliest_of_rest;
    }
}

void perf_order_ranges(const struct perf_setup *setup, struct perf_aux_ranges *ranges,
                       const GArray *marks)
{
    GArray *list = ranges->list;
    g_array_sort(list, compare_positions); /* GLib's sort is stable */
    if (perf_setup_has_timestamps(setup)) {
        g_autoptr(PerfBufferGroups) groups = perf_buffer_groups_new(setup);
        perf_buffer_groups_learn(groups, ranges);
        estimate_starts(setup, list, groups, marks);
        g_array_sort(list, perf_positions_compare);
        return;
    }
    /* Trace without timestamps counts as having run at its record's position. */
    for (guint i = 0; i < list->len; i++) {
        struct perf_aux_range *range = &g_array_index(list, struct perf_aux_range, i);
        range->earliest_start = range->aux.position;
    }
}
