#include "client/input/perf/trace_watermark.h"

#include "client/input/perf/mark.h"

#define NOTHING INT64_MAX

enum {
    MAX_EARLY_MARKS = 1 << 16
};

/* The ring buffer of a CPU or, in per-thread mode, of a thread. */
struct ring_state {
    int32_t owner;
    bool is_on;
    bool was_just_drained;
    bool has_changed;
    int64_t off_since;
    int64_t oldest; /* no unsent trace is older than this; NOTHING if there is none */
};

struct perf_trace_watermark {
    const struct perf_setup *setup;
    const struct perf_buffer_groups *groups;
    GHashTable *rings;
    int64_t (*drains)[2]; /* by group: the last two drains, newest first */
    bool has_begun;
    bool is_stopped; /* by `auxtrace record`; a switch then turns no unit on */
};

struct perf_trace_watermark *perf_trace_watermark_new(const struct perf_setup *setup,
                                                      const struct perf_buffer_groups *groups)
{
    struct perf_trace_watermark *tracker = g_new0(struct perf_trace_watermark, 1);
    tracker->setup = setup;
    tracker->groups = groups;
    tracker->rings = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, g_free);
    tracker->drains = g_malloc0_n(setup->units->list->len + 1, sizeof *tracker->drains);
    return tracker;
}

void perf_trace_watermark_free(struct perf_trace_watermark *tracker)
{
    if (!tracker)
        return;
    g_hash_table_unref(tracker->rings);
    g_free(tracker->drains);
    g_free(tracker);
}

static struct ring_state *ring_of(struct perf_trace_watermark *tracker, int32_t owner)
{
    struct ring_state *ring = g_hash_table_lookup(tracker->rings, &owner);
    if (!ring) {
        ring = g_new(struct ring_state, 1);
        *ring = (struct ring_state){.owner = owner, .oldest = NOTHING};
        g_hash_table_insert(tracker->rings, &ring->owner, ring);
    }
    return ring;
}

static void turn_on(struct ring_state *ring, int64_t position)
{
    ring->is_on = true;
    ring->was_just_drained = false;
    ring->oldest = MIN(ring->oldest, position);
}

static void turn_off(struct ring_state *ring, int64_t position)
{
    ring->is_on = false;
    ring->off_since = position;
}

static void turn_all_on(struct perf_trace_watermark *tracker, int64_t position)
{
    const GPtrArray *units = tracker->setup->units->list;
    for (guint i = 0; !tracker->setup->per_thread && i < units->len; i++)
        ring_of(tracker, ((const struct perf_unit *)units->pdata[i])->cpu);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tracker->rings);
    for (void *ring = NULL; g_hash_table_iter_next(&iterator, NULL, &ring);)
        turn_on(ring, position);
}

/*
 * Other CPUs can start again while a shared sink is being drained, before the drain's AUX record is
 * timestamped. So their trace is complete only up to the previous drain.
 */
static void drain_sharers(struct perf_trace_watermark *tracker, const struct ring_state *drainer,
                          int64_t position)
{
    guint group = perf_buffer_groups_of_cpu(tracker->groups, drainer->owner);
    int64_t *drains = tracker->drains[group];
    if (position > drains[0]) {
        drains[1] = drains[0];
        drains[0] = position;
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tracker->rings);
    for (void *value = NULL; g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct ring_state *ring = value;
        if (ring == drainer || perf_buffer_groups_of_cpu(tracker->groups, ring->owner) != group)
            continue;
        bool was_off = !ring->is_on && ring->off_since < drains[1];
        ring->has_changed = true;
        ring->oldest = was_off ? NOTHING : MAX(ring->oldest, drains[1]);
    }
}

static void drain(struct perf_trace_watermark *tracker, struct ring_state *ring, int64_t position)
{
    if (!tracker->has_begun) /* this recording does not say when units start */
        turn_all_on(tracker, 0);
    else if (ring->oldest == NOTHING)
        ring->is_on = true;
    ring->oldest = ring->is_on ? position : NOTHING;
    ring->was_just_drained = true;
    guint group = perf_buffer_groups_of_cpu(tracker->groups, ring->owner);
    if (!tracker->setup->per_thread && perf_buffer_groups_is_shared(tracker->groups, group))
        drain_sharers(tracker, ring, position);
}

/* After a stop, all the hardware has been drained. */
static void stop(struct perf_trace_watermark *tracker)
{
    g_hash_table_remove_all(tracker->rings);
    tracker->has_begun = tracker->is_stopped = true;
}

static void apply_to_ring(struct perf_trace_watermark *tracker, struct ring_state *ring,
                          const struct perf_mark *mark)
{
    ring->has_changed = true;
    switch (mark->kind) {
    case PERF_MARK_START:
    case PERF_MARK_SWITCH_IN:
        turn_on(ring, mark->position);
        break;
    case PERF_MARK_SWITCH_OUT: /* its drain follows */
        turn_off(ring, mark->position);
        break;
    case PERF_MARK_EXIT: /* its drain came first */
        if (!tracker->setup->follows_tasks)
            break;
        turn_off(ring, mark->position);
        if (ring->was_just_drained)
            ring->oldest = NOTHING;
        break;
    case PERF_MARK_DRAIN:
        drain(tracker, ring, mark->position);
        break;
    default:
        break;
    }
    tracker->has_begun |= mark->kind == PERF_MARK_START || mark->kind == PERF_MARK_DRAIN;
}

static void apply(struct perf_trace_watermark *tracker, const struct perf_mark *mark)
{
    int32_t owner = perf_setup_ring(tracker->setup, mark->cpu, mark->tid);
    bool is_of_trace_event = mark->kind == PERF_MARK_START || mark->kind == PERF_MARK_DRAIN;
    tracker->is_stopped &= !is_of_trace_event;
    if (mark->kind == PERF_MARK_STOPPED)
        stop(tracker);
    else if (mark->kind == PERF_MARK_LOSS)
        turn_all_on(tracker, mark->position);
    else if (is_of_trace_event || (owner != AUXTRACE_NONE && !tracker->is_stopped))
        apply_to_ring(tracker, ring_of(tracker, owner), mark);
}

static void list_cpus_ahead(struct perf_trace_watermark *tracker, int64_t watermark, int64_t limit,
                            GArray *cpus)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tracker->rings);
    for (void *value = NULL; g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct ring_state *ring = value;
        struct auxtrace_cpu_watermark own = {ring->owner, MIN(ring->oldest, limit)};
        if (ring->has_changed && own.trace > watermark &&
            perf_units_find(tracker->setup->units, own.cpu))
            g_array_append_val(cpus, own);
        ring->has_changed = false;
    }
}

int64_t perf_trace_watermark_advance(struct perf_trace_watermark *tracker, GArray *marks,
                                     int64_t limit, GArray *cpus)
{
    const struct perf_setup *setup = tracker->setup;
    /*
     * Wait to learn whether rings belong to CPUs or threads. A copy or perf's event index shows it.
     */
    if (!setup->has_copies && g_hash_table_size(setup->events->cpus) == 0 &&
        marks->len < MAX_EARLY_MARKS)
        return 0;
    guint used = 0;
    for (; used < marks->len && g_array_index(marks, struct perf_mark, used).position < limit;
         used++)
        apply(tracker, &g_array_index(marks, struct perf_mark, used));
    g_array_remove_range(marks, 0, used);
    if (!tracker->has_begun)
        return 0;

    int64_t watermark = limit;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tracker->rings);
    for (void *ring = NULL; g_hash_table_iter_next(&iterator, NULL, &ring);)
        watermark = MIN(watermark, ((const struct ring_state *)ring)->oldest);
    if (!setup->per_thread)
        list_cpus_ahead(tracker, watermark, limit, cpus);
    return watermark;
}
