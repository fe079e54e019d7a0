#include "daemon/machine/whereabouts.h"

#include "daemon/machine/dated_array.h"

static void free_spans(struct usage *usage, GArray *spans)
{
    usage_count(usage, RESOURCE_MAPPINGS, -(int64_t)dated_array_length(spans));
    g_clear_pointer(&spans, g_array_unref);
}

void whereabouts_clear(struct whereabouts *where, struct usage *usage)
{
    free_spans(usage, where->visits);
    free_spans(usage, where->untraced);
}

bool whereabouts_apply_switch(struct whereabouts *where, struct usage *usage,
                              const struct sideband *record, int64_t *ended)
{
    struct time_span *last = spans_last(where->visits);
    bool arrives = record->type == SIDEBAND_SWITCH_IN;
    int64_t position = MAX(record->position, last ? last->from : 0);
    if (arrives && last && last->until < position)
        where->off_cpu += (uint64_t)(position - last->until);
    if (last && last->cpu == record->cpu) {
        last->until = arrives ? POSITION_NEVER : position;
        return false;
    }
    if (!arrives && last)
        return false;
    bool has_moved = last != NULL;
    if (has_moved)
        last->until = MIN(last->until, position);
    usage_add_span(usage, &where->visits,
                   arrives ? (struct time_span){position, POSITION_NEVER, record->cpu}
                           : (struct time_span){0, position, record->cpu});
    *ended = position;
    return has_moved;
}

void whereabouts_apply_untraced(struct whereabouts *where, struct usage *usage,
                                const struct sideband *record)
{
    usage_add_span(usage, &where->untraced,
                   (struct time_span){record->position, record->until, NO_ID});
}

int64_t whereabouts_untraced_until(const struct whereabouts *where, int64_t position,
                                   const struct visit_check *check)
{
    for (guint end = dated_array_count_to(where->visits, position);
         check && end > where->checked_visits + 1; end--) {
        const struct time_span *visit = &g_array_index(where->visits, struct time_span, end - 2);
        if (!check->was_traced(check->user_data, visit))
            return visit->until;
    }
    return where->untraced_until;
}

void whereabouts_forget(struct whereabouts *where, struct usage *usage, int64_t position,
                        const struct visit_check *check)
{
    /* An untraced visit must still be known when the thread next runs, however late that is. */
    where->untraced_until = whereabouts_untraced_until(where, position, check);
    guint begun = dated_array_count_to(where->visits, position);
    if (check && begun > where->checked_visits)
        where->checked_visits = begun - 1;
    guint visits = dated_array_length(where->visits);
    usage_forget_spans(usage, where->visits, position);
    where->checked_visits -= MIN(where->checked_visits, visits - dated_array_length(where->visits));
    usage_forget_spans(usage, where->untraced, position);
}

struct itinerary whereabouts_find(const struct whereabouts *where, int64_t from, int64_t until,
                                  GArray *visits)
{
    spans_find(where->visits, from, until, visits);
    return (struct itinerary){
        .is_known = where->visits != NULL,
        .was_untraced =
            spans_find(where->untraced, from, until, NULL) || from < where->untraced_until,
    };
}
