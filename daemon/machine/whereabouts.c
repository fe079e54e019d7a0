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

void whereabouts_forget(struct whereabouts *where, struct usage *usage, int64_t position,
                        const struct visit_check *check)
{
    /* An untraced visit must still be known when the thread next runs, however late that is. */
    guint begun = dated_array_count_to(where->visits, position);
    for (; check && where->checked_visits + 1 < begun; where->checked_visits++) {
        const struct time_span *visit =
            &g_array_index(where->visits, struct time_span, where->checked_visits);
        if (!check->was_traced(check->user_data, visit))
            where->untraced_until = visit->until;
    }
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
