#include "client/input/perf/buffer_groups.h"

struct perf_buffer_groups {
    const struct perf_setup *setup;
    guint unit_count;
    guint *group_of_unit;
    guint *group_size;
    guint group_count;
};

struct perf_buffer_groups *perf_buffer_groups_new(const struct perf_setup *setup)
{
    guint count = setup->units->list->len;
    struct perf_buffer_groups *groups = g_new(struct perf_buffer_groups, 1);
    *groups =
        (struct perf_buffer_groups){setup, count, g_new(guint, count), g_new(guint, count), count};
    for (guint i = 0; i < count; i++) {
        groups->group_of_unit[i] = i;
        groups->group_size[i] = 1;
    }
    return groups;
}

void perf_buffer_groups_free(struct perf_buffer_groups *groups)
{
    if (!groups)
        return;
    g_free(groups->group_of_unit);
    g_free(groups->group_size);
    g_free(groups);
}

void perf_buffer_groups_learn(struct perf_buffer_groups *groups,
                              const struct perf_aux_ranges *ranges)
{
    struct perf_units *units = groups->setup->units;
    units->format->find_shared_buffers(units, ranges, groups);
}

void perf_buffer_groups_join(struct perf_buffer_groups *groups, guint group, guint unit_index)
{
    guint dissolved = groups->group_of_unit[unit_index];
    if (group == dissolved)
        return;
    for (guint i = 0; i < groups->unit_count; i++) {
        if (groups->group_of_unit[i] == dissolved)
            groups->group_of_unit[i] = group;
    }
    groups->group_size[group] += groups->group_size[dissolved];
    groups->group_count--;
}

guint perf_buffer_groups_of_unit(const struct perf_buffer_groups *groups, guint unit_index)
{
    return groups->group_of_unit[unit_index];
}

guint perf_buffer_groups_of_cpu(const struct perf_buffer_groups *groups, int32_t cpu)
{
    const struct perf_unit *unit = perf_units_find(groups->setup->units, cpu);
    /* In per-thread mode, a buffer follows its thread over all CPUs. */
    if (!unit || groups->setup->per_thread)
        return groups->unit_count;
    return groups->group_of_unit[unit->index];
}

bool perf_buffer_groups_is_shared(const struct perf_buffer_groups *groups, guint group)
{
    return group == groups->unit_count || groups->group_size[group] > 1;
}

bool perf_buffer_groups_are_one(const struct perf_buffer_groups *groups)
{
    return groups->group_count <= 1;
}
