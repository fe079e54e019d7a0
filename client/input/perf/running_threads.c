#include "client/input/perf/running_threads.h"

void perf_running_threads_arrive(struct perf_units *units, const struct perf_mark *mark)
{
    struct perf_unit *unit = perf_units_find(units, mark->cpu);
    if (!unit)
        return;
    bool begins_range = mark->kind == PERF_MARK_START && !unit->has_started;
    unit->has_switched = !begins_range && (unit->has_switched || mark->tid != unit->tid);
    unit->has_started |= begins_range;
    unit->tid = mark->tid;
    unit->arrived = mark->position;
}

bool perf_running_threads_end_range(struct perf_units *units, const struct perf_mark *drain)
{
    struct perf_unit *unit = perf_units_find(units, drain->cpu);
    if (!unit)
        return false;
    bool is_of_one_thread = !unit->has_switched && unit->tid == drain->tid;
    unit->has_started = unit->has_switched = false;
    return is_of_one_thread;
}

/* Another CPU's records may have been read further, or less far, so the latest arrival counts. */
static const struct perf_unit *find_running(const struct perf_units *units,
                                            const struct perf_mark *mark)
{
    const struct perf_unit *found = NULL;
    for (guint i = 0; i < units->list->len; i++) {
        const struct perf_unit *unit = units->list->pdata[i];
        if (unit->has_started && unit->tid == mark->tid && unit->arrived <= mark->position &&
            (!found || unit->arrived > found->arrived))
            found = unit;
    }
    return found;
}

int32_t perf_running_threads_find_handover(const struct perf_units *units,
                                           const struct perf_mark *before,
                                           const struct perf_mark *in)
{
    if (before->kind != PERF_MARK_SWITCH_OUT || before->position > in->position ||
        in->position - before->position > PERF_SAME_KERNEL_ENTRY_NS)
        return AUXTRACE_NONE;
    const struct perf_unit *own = find_running(units, in);
    if (own && in->position - own->arrived <= PERF_SAME_KERNEL_ENTRY_NS)
        return own->unit.cpu;
    const struct perf_unit *left = find_running(units, before);
    return left ? left->unit.cpu : AUXTRACE_NONE;
}
