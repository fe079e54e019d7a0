#include "client/input/perf/aux_ranges.h"

#include <linux/perf_event.h>

enum {
    LOSS_FLAGS = PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION
};

/* The offsets [start, end), among all the bytes that have passed through one ring buffer. */
struct ring_interval {
    int32_t ring; /* its CPU or, in per-thread mode, its thread */
    uint64_t start;
    uint64_t end;
};

/* An interval whose bytes perf copied. */
struct copied_extent {
    struct ring_interval interval;
    struct auxtrace_bytes bytes;
    int32_t tid;
};

struct ring_progress {
    int32_t owner;
    uint64_t end;    /* of its last record */
    uint64_t losses; /* as of that record */
};

struct aux_cutter {
    GArray *extents; /* sorted, and disjoint */
    struct perf_aux_ranges *ranges;
};

static int compare_extents(const void *a, const void *b)
{
    const struct ring_interval *left = &((const struct copied_extent *)a)->interval;
    const struct ring_interval *right = &((const struct copied_extent *)b)->interval;
    if (left->ring != right->ring)
        return left->ring < right->ring ? -1 : 1;
    return (left->start > right->start) - (left->start < right->start);
}

/* Copies overlap because of padding, and in snapshot mode. The later one has the true bytes. */
static void remove_overlaps(GArray *extents)
{
    guint kept = 0;
    for (guint i = 0; i < extents->len; i++) {
        struct copied_extent next = g_array_index(extents, struct copied_extent, i);
        struct ring_interval *last =
            kept ? &g_array_index(extents, struct copied_extent, kept - 1).interval : NULL;
        if (last && last->ring == next.interval.ring) {
            if (next.interval.end <= last->end)
                continue;
            last->end = MIN(last->end, next.interval.start);
            if (last->end == last->start)
                kept--;
        }
        g_array_index(extents, struct copied_extent, kept++) = next;
    }
    g_array_set_size(extents, kept);
}

static struct copied_extent extent_of(const struct perf_setup *setup,
                                      const struct perf_aux_copy *copy)
{
    return (struct copied_extent){
        .interval = {perf_setup_ring(setup, copy->cpu, copy->tid), copy->offset,
                     copy->offset + copy->bytes.size},
        .bytes = copy->bytes,
        .tid = copy->tid,
    };
}

static GArray *list_extents(const struct perf_setup *setup, const GArray *copies)
{
    GArray *extents = g_array_new(false, false, sizeof(struct copied_extent));
    for (guint i = 0; i < copies->len; i++) {
        struct copied_extent extent =
            extent_of(setup, &g_array_index(copies, struct perf_aux_copy, i));
        g_array_append_val(extents, extent);
    }
    g_array_sort(extents, compare_extents);
    remove_overlaps(extents);
    return extents;
}

/* The first extent that has bytes of the interval, or NULL. */
static const struct copied_extent *find_extent(const GArray *extents, struct ring_interval wanted)
{
    guint low = 0;
    for (guint high = extents->len; low < high;) {
        guint middle = low + (high - low) / 2;
        const struct ring_interval *interval =
            &g_array_index(extents, struct copied_extent, middle).interval;
        if (interval->ring < wanted.ring ||
            (interval->ring == wanted.ring && interval->end <= wanted.start))
            low = middle + 1;
        else
            high = middle;
    }
    if (low == extents->len || wanted.start == wanted.end)
        return NULL;
    const struct copied_extent *found = &g_array_index(extents, struct copied_extent, low);
    return found->interval.ring == wanted.ring && found->interval.start < wanted.end ? found : NULL;
}

static struct perf_aux_range begin_range(const struct aux_cutter *cutter,
                                         const struct perf_aux_record *aux)
{
    const struct perf_setup *setup = cutter->ranges->setup;
    bool has_thread = setup->per_thread || (setup->follows_tasks && aux->is_of_one_thread);
    return (struct perf_aux_range){
        .aux = {.raw = aux->is_raw,
                .cpu = aux->cpu,
                .tid = has_thread && aux->tid > 0 ? aux->tid : AUXTRACE_NONE,
                .position = aux->position,
                .horizon = aux->horizon},
        .first_span = cutter->ranges->spans->len,
    };
}

static void add_span(struct aux_cutter *cutter, struct perf_aux_range *range,
                     const struct copied_extent *extent, uint64_t start, uint64_t end)
{
    struct auxtrace_bytes span = extent->bytes;
    span.offset += start - extent->interval.start;
    span.size = end - start;
    g_array_append_val(cutter->ranges->spans, span);
    cutter->ranges->bytes += span.size;
    range->span_count++;
    /*
     * The copy of a CPU's buffer has the tid of the first thread that perf followed, whichever
     * thread really ran.
     */
    const struct perf_setup *setup = cutter->ranges->setup;
    if (extent->tid > 0 && (setup->per_thread || !setup->has_starts))
        range->aux.tid = extent->tid;
}

/* Gives the range the first unbroken part of `rest` that perf copied, and shortens `rest`. */
static void take_contiguous(struct aux_cutter *cutter, struct ring_interval *rest,
                            struct perf_aux_range *range)
{
    const struct copied_extent *extent = find_extent(cutter->extents, *rest);
    if (extent && extent->interval.start > rest->start) {
        range->aux.lost_before = true;
        rest->start = extent->interval.start;
    }
    while (extent && extent->interval.start <= rest->start) {
        uint64_t end = MIN(rest->end, extent->interval.end);
        add_span(cutter, range, extent, rest->start, end);
        rest->start = end;
        extent = find_extent(cutter->extents, *rest);
    }
}

static struct ring_interval interval_of(const struct perf_setup *setup,
                                        const struct perf_aux_record *aux)
{
    int32_t ring = perf_setup_ring(setup, aux->cpu, aux->tid);
    if (aux->flags & PERF_AUX_FLAG_OVERWRITE)
        return (struct ring_interval){ring, aux->offset - MIN(aux->size, aux->offset), aux->offset};
    return (struct ring_interval){ring, aux->offset,
                                  aux->offset + MIN(aux->size, UINT64_MAX - aux->offset)};
}

static struct ring_progress *ring_of(struct perf_aux_ranges *ranges, int32_t owner)
{
    struct ring_progress *ring = g_hash_table_lookup(ranges->rings, &owner);
    if (!ring) {
        ring = g_new0(struct ring_progress, 1);
        ring->owner = owner;
        g_hash_table_insert(ranges->rings, &ring->owner, ring);
    }
    return ring;
}

/* Leaves out what an earlier record covered. Returns whether trace was lost between the two. */
static bool advance_ring(struct ring_progress *ring, const struct perf_aux_record *aux,
                         struct ring_interval *interval)
{
    /* Drivers skip bytes too, so a hole is a loss only if records were lost or overwritten. */
    bool may_have_lost = aux->losses > ring->losses || (aux->flags & PERF_AUX_FLAG_OVERWRITE);
    bool lost = may_have_lost && interval->start > ring->end;
    if (interval->start < ring->end && ring->end <= interval->end)
        interval->start = ring->end;
    ring->end = interval->end;
    ring->losses = aux->losses;
    return lost;
}

static void cut_record(struct aux_cutter *cutter, const struct perf_aux_record *aux)
{
    if (aux->size == 0 && !(aux->flags & LOSS_FLAGS))
        return;
    struct ring_interval rest = interval_of(cutter->ranges->setup, aux);
    bool lost_before = advance_ring(ring_of(cutter->ranges, rest.ring), aux, &rest);
    if (aux->size > 0 && rest.start == rest.end)
        return;
    do {
        struct perf_aux_range range = begin_range(cutter, aux);
        range.aux.lost_before = lost_before;
        take_contiguous(cutter, &rest, &range);
        range.aux.truncated = (aux->flags & LOSS_FLAGS) || rest.start < rest.end;
        g_array_append_val(cutter->ranges->list, range);
    } while (find_extent(cutter->extents, rest));
}

struct perf_aux_ranges *perf_aux_ranges_new(const struct perf_setup *setup)
{
    struct perf_aux_ranges *ranges = g_new0(struct perf_aux_ranges, 1);
    ranges->setup = setup;
    ranges->list = g_array_new(false, false, sizeof(struct perf_aux_range));
    ranges->spans = g_array_new(false, false, sizeof(struct auxtrace_bytes));
    ranges->rings = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, g_free);
    return ranges;
}

void perf_aux_ranges_free(struct perf_aux_ranges *ranges)
{
    if (!ranges)
        return;
    g_array_unref(ranges->list);
    g_array_unref(ranges->spans);
    g_hash_table_unref(ranges->rings);
    g_free(ranges);
}

void perf_aux_ranges_cut(struct perf_aux_ranges *ranges, const GArray *records, guint count,
                         const GArray *copies)
{
    g_array_set_size(ranges->list, 0);
    g_array_set_size(ranges->spans, 0);
    g_autoptr(GArray) extents = list_extents(ranges->setup, copies);
    struct aux_cutter cutter = {extents, ranges};
    for (guint i = 0; i < count; i++)
        cut_record(&cutter, &g_array_index(records, struct perf_aux_record, i));
}

void perf_aux_ranges_skip(struct perf_aux_ranges *ranges, const struct perf_aux_record *aux)
{
    struct ring_interval interval = interval_of(ranges->setup, aux);
    advance_ring(ring_of(ranges, interval.ring), aux, &interval);
}

bool perf_aux_ranges_can_cut(const struct perf_aux_ranges *ranges,
                             const struct perf_aux_record *aux, const GArray *copies)
{
    const struct perf_setup *setup = ranges->setup;
    struct ring_interval wanted = interval_of(setup, aux);
    for (guint i = copies->len; i-- > 0;) {
        struct ring_interval copied =
            extent_of(setup, &g_array_index(copies, struct perf_aux_copy, i)).interval;
        if (copied.ring == wanted.ring && copied.end >= wanted.end)
            return true;
    }
    const struct ring_progress *ring = g_hash_table_lookup(ranges->rings, &wanted.ring);
    return aux->size == 0 || (ring && ring->end == wanted.end);
}

bool perf_aux_ranges_have_used(const struct perf_aux_ranges *ranges,
                               const struct perf_aux_copy *copy)
{
    struct ring_interval copied = extent_of(ranges->setup, copy).interval;
    const struct ring_progress *ring = g_hash_table_lookup(ranges->rings, &copied.ring);
    return ring && ring->end >= copied.end;
}

const struct auxtrace_bytes *perf_aux_ranges_spans(const struct perf_aux_ranges *ranges,
                                                   const struct perf_aux_range *range)
{
    if (range->span_count == 0)
        return NULL;
    return &g_array_index(ranges->spans, struct auxtrace_bytes, range->first_span);
}
