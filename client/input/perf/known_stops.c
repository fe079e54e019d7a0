#include "client/input/perf/known_stops.h"

struct known_stops {
    struct perf_sideband_queue *sideband;
    const GArray *timeslices;
    GHashTable *traced; /* threads whose stacks the daemon may know, as they were traced */
    GArray *starts;     /* int64_t, by CPU: when tracing first started there in its last burst */
    enum {
        TRACING_IS_OFF,
        TRACING_IS_ON,
        TRACING_IS_STOPPING,
    } state;
    int64_t stopped_by;
    int64_t burst_began;
    bool has_lost_switches; /* since the last stop */
};

struct known_stops *known_stops_new(struct perf_sideband_queue *sideband, const GArray *timeslices)
{
    struct known_stops *stops = g_new(struct known_stops, 1);
    *stops =
        (struct known_stops){sideband, timeslices, perf_timeslices_new(),
                             g_array_new(false, true, sizeof(int64_t)), .state = TRACING_IS_OFF};
    return stops;
}

void known_stops_free(struct known_stops *stops)
{
    if (!stops)
        return;
    g_array_unref(stops->starts);
    g_hash_table_unref(stops->traced);
    g_free(stops);
}

bool known_stops_all_are_off(const struct known_stops *stops)
{
    return stops->state == TRACING_IS_OFF;
}

static int64_t start_in_last_burst(const struct known_stops *stops, int32_t cpu)
{
    int64_t start =
        (guint)cpu < stops->starts->len ? g_array_index(stops->starts, int64_t, cpu) : 0;
    return start > 0 && start >= stops->burst_began ? start : INT64_MAX;
}

bool known_stops_is_off(const struct known_stops *stops, int32_t cpu)
{
    return stops->state != TRACING_IS_ON || start_in_last_burst(stops, cpu) == INT64_MAX;
}

bool known_stops_was_on(const struct known_stops *stops, int32_t cpu, int64_t position)
{
    return position >= start_in_last_burst(stops, cpu) &&
           (stops->state == TRACING_IS_ON || position <= stops->stopped_by);
}

static void run_untraced(struct known_stops *stops, const struct perf_timeslice *timeslice,
                         int64_t from)
{
    if (timeslice->tid != AUXTRACE_NONE &&
        g_hash_table_remove(stops->traced, perf_timeslice_key(timeslice)))
        perf_timeslice_report(stops->sideband, timeslice, AUXTRACE_UNTRACED, from,
                              stops->stopped_by);
}

/*
 * A timeslice that overlaps a stop may be partly traced, so it counts as both traced and untraced.
 */
static void run_while_stopping(struct known_stops *stops, const struct perf_timeslice *timeslice,
                               int64_t from)
{
    perf_timeslices_add(stops->traced, timeslice);
    run_untraced(stops, timeslice, from);
}

static void begin_stopping(struct known_stops *stops, int64_t from, int64_t until)
{
    stops->burst_began = stops->state == TRACING_IS_OFF ? from : stops->burst_began;
    stops->state = TRACING_IS_STOPPING;
    stops->stopped_by = until;
    for (guint i = 0; i < stops->timeslices->len; i++)
        run_while_stopping(stops, &g_array_index(stops->timeslices, struct perf_timeslice, i),
                           from);
    if (stops->has_lost_switches)
        perf_timeslices_report(stops->sideband, stops->traced, from, until);
    stops->has_lost_switches = false;
}

static void start(struct known_stops *stops, int32_t cpu, int64_t position)
{
    if (stops->state == TRACING_IS_OFF) {
        stops->state = TRACING_IS_ON;
        stops->burst_began = position;
    }
    if (cpu != AUXTRACE_NONE && start_in_last_burst(stops, cpu) == INT64_MAX)
        *PERF_OF_CPU(stops->starts, int64_t, cpu) = position;
}

static void begin_timeslice(struct known_stops *stops, const struct perf_timeslice *timeslice)
{
    if (stops->state == TRACING_IS_STOPPING)
        run_while_stopping(stops, timeslice, timeslice->began);
    else if (known_stops_is_off(stops, timeslice->cpu))
        run_untraced(stops, timeslice, timeslice->began);
    else
        perf_timeslices_add(stops->traced, timeslice);
}

void known_stops_follow(struct known_stops *stops, const struct perf_mark *mark, int64_t until)
{
    struct perf_timeslice timeslice = {mark->position, mark->cpu, mark->pid, mark->tid};
    switch (mark->kind) {
    case PERF_MARK_STOPPING:
        begin_stopping(stops, mark->position, until);
        break;
    case PERF_MARK_STOPPED:
        stops->state = TRACING_IS_OFF;
        break;
    case PERF_MARK_LEFT: /* once that trace is given up, it will be too late to say this */
        perf_timeslices_report(stops->sideband, stops->traced, mark->position, mark->position);
        break;
    case PERF_MARK_START:
        start(stops, mark->cpu, mark->position);
        begin_timeslice(stops, &timeslice);
        break;
    case PERF_MARK_SWITCH_IN:
        begin_timeslice(stops, &timeslice);
        break;
    case PERF_MARK_FORK: /* the daemon knows a new thread's stack, which is empty */
        perf_timeslices_add(stops->traced, &timeslice);
        break;
    case PERF_MARK_EXIT:
        g_hash_table_remove(stops->traced, perf_timeslice_key(&timeslice));
        break;
    case PERF_MARK_LOSS:
        stops->has_lost_switches = true;
        if (known_stops_is_off(stops, mark->cpu))
            perf_timeslices_report(stops->sideband, stops->traced, mark->position,
                                   stops->stopped_by);
        break;
    default:
        break;
    }
}
