#include "daemon/machine/schedule.h"

#include "daemon/machine/dated_array.h"

static const struct turn *turn_at(const struct schedule *schedule, guint index)
{
    return &g_array_index(schedule->turns, struct turn, index);
}

void schedule_clear(struct schedule *schedule)
{
    g_clear_pointer(&schedule->turns, g_array_unref);
}

void schedule_add(struct schedule *schedule, struct turn turn)
{
    if (!schedule->turns)
        schedule->turns = g_array_new(false, false, sizeof(struct turn));
    guint index = dated_array_count_to(schedule->turns, turn.from);
    if (index == 0 || turn_at(schedule, index - 1)->tid != turn.tid)
        g_array_insert_val(schedule->turns, index, turn);
}

guint schedule_forget(struct schedule *schedule, int64_t position)
{
    /* Keep two turns, as the current one may be a switch-out, which names no thread. */
    return dated_array_forget(schedule->turns, position, 2);
}

int32_t schedule_thread_at(const struct schedule *schedule, int64_t position, int64_t *changes)
{
    guint begun = dated_array_count_to(schedule->turns, position);
    if (begun < dated_array_length(schedule->turns))
        *changes = MIN(*changes, turn_at(schedule, begun)->from);
    while (begun > 0 && turn_at(schedule, begun - 1)->tid == NO_ID)
        begun--;
    return begun > 0 ? turn_at(schedule, begun - 1)->tid : NO_ID;
}

const struct turn *schedule_turn_of(const struct schedule *schedule, int32_t tid, int64_t position)
{
    guint begun = dated_array_count_to(schedule->turns, position);
    if (begun > 0 && turn_at(schedule, begun - 1)->tid == NO_ID)
        begun--;
    return begun > 0 && turn_at(schedule, begun - 1)->tid == tid ? turn_at(schedule, begun - 1)
                                                                 : NULL;
}

int32_t schedule_sole_thread(const struct schedule *schedule, int64_t from, int64_t until)
{
    int32_t sole = NO_ID;
    guint first = MAX(dated_array_count_to(schedule->turns, from), 1) - 1;
    for (guint i = first; i < dated_array_length(schedule->turns); i++) {
        const struct turn *turn = turn_at(schedule, i);
        if (i > first && turn->from >= until)
            break;
        if (turn->tid == NO_ID || turn->from > until)
            continue;
        if (sole != NO_ID && sole != turn->tid)
            return NO_ID;
        sole = turn->tid;
    }
    return sole;
}

bool schedule_kept_cpu(const struct schedule *schedule, int32_t tid, int64_t from, int64_t until)
{
    guint begun = dated_array_count_to(schedule->turns, from);
    return begun > 0 && turn_at(schedule, begun - 1)->tid == tid &&
           begun >= dated_array_count_to(schedule->turns, until);
}

bool schedule_list_turns(const struct schedule *schedule, int64_t from, int64_t until,
                         GArray *turns)
{
    guint begun = dated_array_count_to(schedule->turns, from);
    guint end = dated_array_count_to(schedule->turns, until);
    for (guint i = MAX(begun, 1) - 1; i < end; i++) {
        if (turn_at(schedule, i)->tid != NO_ID)
            g_array_append_vals(turns, turn_at(schedule, i), 1);
    }
    return begun > 0;
}
