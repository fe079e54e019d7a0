#include "daemon/machine/itineraries.h"

#include "daemon/base/lock.h"
#include "daemon/machine/dated_array.h"
#include "daemon/machine/tasks.h"

static void add_span(struct machine *machine, GArray **spans, struct time_span span)
{
    machine_count(machine, RESOURCE_MAPPINGS, spans_add(spans, span));
}

/* A visit lasts until the thread is on another CPU, but ends at its last switch-out there. */
static void note_visit(struct machine *machine, struct task *task, const struct sideband *record)
{
    struct time_span *last = spans_last(task->visits);
    bool arrives = record->type == SIDEBAND_SWITCH_IN;
    int64_t position = MAX(record->position, last ? last->from : 0);
    if (last && last->cpu == record->cpu) {
        last->until = arrives ? POSITION_NEVER : position;
        return;
    }
    if (!arrives && last)
        return;
    if (last) {
        last->until = MIN(last->until, position);
        tasks_add_expiry(machine, position, task, NULL);
    }
    add_span(machine, &task->visits,
             arrives ? (struct time_span){position, POSITION_NEVER, record->cpu}
                     : (struct time_span){0, position, record->cpu});
}

void itineraries_apply_switch(struct machine *machine, const struct sideband *record)
{
    struct task *task = tasks_mention(machine, record->pid, record->tid, record->position);
    if (task)
        note_visit(machine, task, record);
    struct schedule *schedule = &machine_cpu(machine, record->cpu)->schedule;
    guint before = dated_array_length(schedule->turns);
    schedule_add(schedule, record->position,
                 record->type == SIDEBAND_SWITCH_IN ? record->tid : NO_ID);
    guint added = dated_array_length(schedule->turns) - before;
    machine->turns += added;
    machine_count(machine, RESOURCE_MAPPINGS, added);
}

void itineraries_apply_untraced(struct machine *machine, const struct sideband *record)
{
    struct time_span span = {record->position, record->until, NO_ID};
    /* This may be told long afterwards, and must not bring back a thread that has gone. */
    struct task *task = record->position > machine->watermark
                            ? tasks_mention(machine, record->pid, record->tid, record->position)
                            : g_hash_table_lookup(machine->by_tid, GINT_TO_POINTER(record->tid));
    if (task) {
        add_span(machine, &task->untraced, span);
        tasks_add_expiry(machine, record->position, task, NULL);
    } else if (record->tid == 0 && record->cpu != NO_ID) {
        add_span(machine, &machine_cpu(machine, record->cpu)->idle_untraced, span);
    } else if (record->tid == NO_ID) {
        add_span(machine, &machine->anyone_untraced, span);
    }
}

struct itinerary machine_find_itinerary(struct machine *machine, const struct thread *thread,
                                        int32_t cpu, int64_t from, int64_t until, GArray *visits)
{
    WITH_READ_LOCK(&machine->lock);
    const struct task *task = (const struct task *)thread;
    const struct cpu *own = machine_find_cpu(machine, cpu);
    spans_find(task->visits, from, until, visits);
    GArray *untraced = thread->tid == 0 ? own->idle_untraced : task->untraced;
    return (struct itinerary){
        .is_known = task->visits || thread->tid <= 0,
        .was_untraced = spans_find(untraced, from, until, NULL) || from < task->untraced_until,
        .may_have_left = spans_find(machine->anyone_untraced, from, until, NULL) &&
                         !schedule_kept_cpu(&own->schedule, thread->tid, from, until),
    };
}
