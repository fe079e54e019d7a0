#include "daemon/pass/history/spans.h"

#include "daemon/base/fault.h"
#include "proto/time_units.h"

#include <inttypes.h>

#define SECONDS "%" PRId64 ".%09" PRId64
#define IN_SECONDS(time) (time) / NANOSECONDS_PER_SECOND, (time) % NANOSECONDS_PER_SECOND

/* A span may begin here or later. */
static int64_t earliest_start(const struct span_facts *facts)
{
    const struct ring_entry *oldest = ring_at(facts->ring, 0);
    return MAX(MIN(oldest->time, POSITION_NEVER - 1) + 1, facts->scope->time_from);
}

static int64_t newest_time(const struct span_facts *facts)
{
    return MIN(facts->last, facts->complete_through);
}

struct held_history spans_held(const struct span_facts *facts)
{
    struct held_history held = {.from = NO_TIME, .to = NO_TIME};
    if (ring_ready_length(facts->ring) == 0)
        return held;
    int64_t from = MAX(earliest_start(facts), facts->first);
    held.is_held = true;
    if (facts->is_timed && facts->first >= 0 && from <= newest_time(facts)) {
        held.from = from;
        held.to = newest_time(facts);
    }
    return held;
}

void spans_refuse(const struct span_facts *facts, GError **error)
{
    struct held_history held = spans_held(facts);
    if (held.from >= 0)
        g_set_error(error, FAULT, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the history of '%s' holds only " SECONDS
                    " to " SECONDS ADVICE_FOR_OLD_TRACE,
                    facts->capture, IN_SECONDS(held.from), IN_SECONDS(held.to));
    else if (facts->last >= 0)
        g_set_error(error, FAULT, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the capture '%s' has been decoded up to " SECONDS
                    ", and the daemon keeps no history of it" ADVICE_FOR_NO_HISTORY,
                    facts->capture, IN_SECONDS(facts->last));
    else
        g_set_error(error, FAULT, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the daemon keeps no history of the capture "
                    "'%s'" ADVICE_FOR_NO_HISTORY,
                    facts->capture);
}

bool spans_fix(struct history_request *request, const struct span_facts *facts, GError **error)
{
    struct span_choice *span = &request->span;
    if (span->last == 0)
        return true;
    request->future = SPAN_IS_CUT;
    request->may_start_later = true;
    if (span->last == SPAN_OF_ALL)
        return true;
    int64_t newest = newest_time(facts);
    if (!facts->is_timed || newest < 0)
        return FAIL(error, FAULT_NEEDS_HISTORY, "filter.last: the capture '%s' has %s",
                    facts->capture, facts->is_timed ? "no decoded trace yet" : "no times");
    span->has_from = true;
    span->from = MAX(newest - span->last, 0);
    span->has_to = facts->complete_through < POSITION_NEVER;
    span->to = newest;
    return true;
}

static bool choose_start(const struct history_request *request, const struct span_facts *facts,
                         struct chosen_span *chosen, GError **error)
{
    const struct span_choice *span = &request->span;
    int64_t earliest = earliest_start(facts);
    if (span->has_from && span->from < earliest && !request->may_start_later) {
        spans_refuse(facts, error);
        return false;
    }
    bool takes_all = !span->has_from || (span->last && span->from < facts->first);
    chosen->range.from = takes_all ? earliest : MAX(span->from, earliest);
    bool has_dropped_some = !ring_at(facts->ring, 0)->is_at_origin && !facts->scope->limits_time;
    chosen->was_cut = span->has_from
                          ? span->from < (span->last ? MAX(earliest, facts->first) : earliest)
                          : has_dropped_some && span->last != SPAN_OF_ALL;
    if (span->has_from && !facts->only_oldest_is_whole)
        chosen->checkpoint = (guint)MAX(ring_find(facts->ring, chosen->range.from), 0);
    return true;
}

bool spans_choose(const struct history_request *request, const struct span_facts *facts,
                  struct chosen_span *chosen, GError **error)
{
    const struct span_choice *span = &request->span;
    *chosen = (struct chosen_span){.end = span->has_to ? span->to : POSITION_NEVER};
    if (request->future == SPAN_IS_CUT && (span->has_from || span->has_to) && facts->first < 0)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the capture '%s' has no decoded trace with times",
                    facts->capture);
    if (!choose_start(request, facts, chosen, error))
        return false;
    if (chosen->end < chosen->range.from) {
        spans_refuse(facts, error);
        return false;
    }
    if (facts->scope->limits_time)
        chosen->end = MIN(chosen->end, facts->scope->time_to);

    bool is_cut = request->future == SPAN_IS_CUT || request->must_hurry;
    chosen->is_complete = is_cut || chosen->end <= facts->complete_through;
    if (is_cut && chosen->end > facts->complete_through)
        chosen->end = facts->is_timed ? newest_time(facts) : facts->complete_through;
    bool is_by_time = facts->is_timed || span->has_from || span->has_to;
    chosen->range.to = is_by_time ? chosen->end : POSITION_NEVER;
    chosen->range.is_limited = span->has_from || span->has_to || chosen->range.from > 0 ||
                               chosen->range.to < POSITION_NEVER;
    return true;
}
