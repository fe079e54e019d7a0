#include "daemon/machine/cpus.h"

#include "daemon/machine/dated_array.h"

struct cpu {
    struct schedule schedule;
    GArray *idle_untraced; /* spans, or NULL */
};

void cpus_init(struct cpus *cpus, struct usage *usage)
{
    *cpus =
        (struct cpus){.usage = usage, .by_number = g_array_new(false, true, sizeof(struct cpu))};
}

void cpus_clear(struct cpus *cpus)
{
    for (guint i = 0; i < cpus->by_number->len; i++) {
        struct cpu *cpu = &g_array_index(cpus->by_number, struct cpu, i);
        schedule_clear(&cpu->schedule);
        g_clear_pointer(&cpu->idle_untraced, g_array_unref);
    }
    g_array_unref(cpus->by_number);
    g_clear_pointer(&cpus->anyone_untraced, g_array_unref);
}

static struct cpu *intern_cpu(struct cpus *cpus, int32_t number)
{
    if ((guint)number >= cpus->by_number->len)
        g_array_set_size(cpus->by_number, (guint)number + 1);
    return &g_array_index(cpus->by_number, struct cpu, number);
}

static const struct cpu *find_cpu(const struct cpus *cpus, int32_t number)
{
    static const struct cpu unmentioned;
    return (guint)number < cpus->by_number->len
               ? &g_array_index(cpus->by_number, struct cpu, number)
               : &unmentioned;
}

void cpus_apply_switch(struct cpus *cpus, const struct sideband *record, uint64_t off_cpu)
{
    struct schedule *schedule = &intern_cpu(cpus, record->cpu)->schedule;
    guint before = dated_array_length(schedule->turns);
    schedule_add(schedule,
                 (struct turn){record->position,
                               record->type == SIDEBAND_SWITCH_IN ? record->tid : NO_ID, off_cpu});
    guint added = dated_array_length(schedule->turns) - before;
    cpus->turns += added;
    usage_count(cpus->usage, RESOURCE_MAPPINGS, added);
}

void cpus_apply_untraced(struct cpus *cpus, const struct sideband *record)
{
    struct time_span span = {record->position, record->until, NO_ID};
    if (record->tid == 0 && record->cpu != NO_ID)
        usage_add_span(cpus->usage, &intern_cpu(cpus, record->cpu)->idle_untraced, span);
    else if (record->tid == NO_ID)
        usage_add_span(cpus->usage, &cpus->anyone_untraced, span);
}

void cpus_forget(struct cpus *cpus, int64_t position)
{
    usage_forget_spans(cpus->usage, cpus->anyone_untraced, position);
    for (guint i = 0; i < cpus->by_number->len; i++) {
        struct cpu *cpu = &g_array_index(cpus->by_number, struct cpu, i);
        usage_forget_spans(cpus->usage, cpu->idle_untraced, position);
        guint turns = schedule_forget(&cpu->schedule, position);
        cpus->turns -= turns;
        usage_count(cpus->usage, RESOURCE_MAPPINGS, -(int64_t)turns);
    }
}

const struct schedule *cpus_schedule(const struct cpus *cpus, int32_t number)
{
    return &find_cpu(cpus, number)->schedule;
}

void cpus_complete_itinerary(const struct cpus *cpus, int32_t tid, int32_t number, int64_t from,
                             int64_t until, struct itinerary *itinerary)
{
    const struct cpu *cpu = find_cpu(cpus, number);
    itinerary->was_untraced |= tid == 0 && spans_find(cpu->idle_untraced, from, until, NULL);
    itinerary->may_have_left = spans_find(cpus->anyone_untraced, from, until, NULL) &&
                               !schedule_kept_cpu(&cpu->schedule, tid, from, until);
}

void cpus_copy(const struct cpus *cpus, struct copied_span span, struct machine_copy *copy)
{
    copy->anyone_untraced = dated_array_copy(cpus->anyone_untraced, span, 1);
    ARRAY_FOR_EACH(const struct cpu, cpu, cpus->by_number) {
        /* The turn that is going on may be a switch-out, which names no thread. */
        struct cpu_copy own = {dated_array_copy(cpu->schedule.turns, span, 2),
                               dated_array_copy(cpu->idle_untraced, span, 1)};
        ARRAY_ADD(&copy->cpus, &own);
    }
}

void cpus_restore(struct cpus *cpus, const struct machine_copy *copy)
{
    cpus->anyone_untraced = usage_share_array(cpus->usage, copy->anyone_untraced);
    ARRAY_FOR_EACH(const struct cpu_copy, own, copy->cpus) {
        struct cpu cpu = {{usage_share_array(cpus->usage, own->turns)},
                          usage_share_array(cpus->usage, own->idle_untraced)};
        cpus->turns += array_length(own->turns);
        g_array_append_val(cpus->by_number, cpu);
    }
}
