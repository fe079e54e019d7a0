#include "client/input/perf/sinks.h"

enum {
    SCAN_BYTES = 64 << 10,
    TRACE_ID_COUNT = 128,
};

struct perf_sinks {
    const struct perf_recording *recording;
    const GPtrArray *units;
    guint *group_of_unit;
    guint *group_size;
    guint group_count;
    guint named_units;
};

struct perf_sinks *perf_sinks_new(const struct perf_recording *recording)
{
    struct perf_sinks *sinks = g_new0(struct perf_sinks, 1);
    sinks->recording = recording;
    sinks->units = recording->units->list;
    sinks->group_count = sinks->units->len;
    sinks->group_of_unit = g_new(guint, sinks->group_count);
    sinks->group_size = g_new(guint, sinks->group_count);
    for (guint i = 0; i < sinks->units->len; i++) {
        sinks->group_of_unit[i] = i;
        sinks->group_size[i] = 1;
    }
    return sinks;
}

void perf_sinks_free(struct perf_sinks *sinks)
{
    if (!sinks)
        return;
    g_free(sinks->group_of_unit);
    g_free(sinks->group_size);
    g_free(sinks);
}

static const struct auxtrace_unit *unit_at(const struct perf_sinks *sinks, guint index)
{
    return &((const struct perf_unit *)sinks->units->pdata[index])->unit;
}

static void join(struct perf_sinks *sinks, guint kept, guint dissolved)
{
    if (kept == dissolved)
        return;
    for (guint i = 0; i < sinks->units->len; i++) {
        if (sinks->group_of_unit[i] == dissolved)
            sinks->group_of_unit[i] = kept;
    }
    sinks->group_size[kept] += sinks->group_size[dissolved];
    sinks->group_count--;
}

/* The names are interned. */
static void join_by_name(struct perf_sinks *sinks)
{
    guint named = 0;
    for (guint i = 0; i < sinks->units->len; i++)
        named += unit_at(sinks, i)->sink != NULL;
    for (guint i = 0; named > sinks->named_units && i < sinks->units->len; i++) {
        const char *sink = unit_at(sinks, i)->sink;
        for (guint other = 0; sink && other < i; other++) {
            if (sink == unit_at(sinks, other)->sink)
                join(sinks, sinks->group_of_unit[other], sinks->group_of_unit[i]);
        }
    }
    sinks->named_units = named;
}

/* In a frame, a byte at an even offset with its low bit set is a trace ID. */
static void join_ids_in_formatter_frames(struct perf_sinks *sinks, guint group,
                                         struct cursor formatter_frames)
{
    bool seen[2 * TRACE_ID_COUNT] = {false};
    for (size_t i = 0; i < formatter_frames.left; i += 2)
        seen[formatter_frames.at[i]] = true;
    for (guint i = 0; i < sinks->units->len; i++) {
        int32_t id = unit_at(sinks, i)->trace_id;
        if (id != 0 && seen[id << 1 | 1])
            join(sinks, group, sinks->group_of_unit[i]);
    }
}

static void join_by_content(struct perf_sinks *sinks, const struct perf_aux_ranges *ranges,
                            const struct perf_aux_range *range)
{
    guint group = perf_sinks_group(sinks, range->aux.cpu);
    if (range->aux.raw || group == sinks->units->len)
        return;
    uint8_t buffer[SCAN_BYTES];
    const struct auxtrace_bytes *spans = perf_aux_ranges_spans(ranges, range);
    for (guint i = 0; i < range->span_count; i++) {
        for (uint64_t done = 0; done < spans[i].size && sinks->group_count > 1;
             done += SCAN_BYTES) {
            struct auxtrace_bytes part = spans[i];
            part.offset += done;
            part.size = MIN(spans[i].size - done, SCAN_BYTES);
            join_ids_in_formatter_frames(sinks, group, file_read_part(part, buffer));
        }
    }
}

void perf_sinks_learn(struct perf_sinks *sinks, const struct perf_aux_ranges *ranges)
{
    join_by_name(sinks);
    for (guint i = 0; sinks->named_units == 0 && i < ranges->list->len; i++)
        join_by_content(sinks, ranges, &g_array_index(ranges->list, struct perf_aux_range, i));
}

guint perf_sinks_group(const struct perf_sinks *sinks, int32_t cpu)
{
    const struct perf_unit *unit = perf_units_find(sinks->recording->units, cpu);
    /* A thread's buffer follows it over all CPUs. */
    if (!unit || sinks->recording->per_thread)
        return sinks->units->len;
    return sinks->group_of_unit[unit->index];
}

bool perf_sinks_is_shared(const struct perf_sinks *sinks, guint group)
{
    return group == sinks->units->len || sinks->group_size[group] > 1;
}
