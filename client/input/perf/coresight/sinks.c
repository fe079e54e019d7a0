#include "client/input/perf/coresight/sinks.h"

#include "client/input/common/file.h"

enum {
    SCAN_BYTES = 64 << 10,
    TRACE_ID_COUNT = 128,
};

void coresight_sinks_join_by_name(const GArray *descriptions, struct perf_buffer_groups *groups)
{
    const struct auxtrace_unit *units = (const void *)descriptions->data;
    for (guint i = 0; i < descriptions->len; i++) {
        for (guint other = 0; units[i].sink && other < i; other++) {
            if (units[i].sink == units[other].sink) /* the names are interned */
                perf_buffer_groups_join(groups, perf_buffer_groups_of_unit(groups, other), i);
        }
    }
}

/* In a formatter frame, a byte at an even offset that has its low bit set holds a trace ID. */
static void join_ids_in(struct cursor formatter_frames, const GArray *descriptions,
                        struct perf_buffer_groups *groups, guint group)
{
    bool seen[2 * TRACE_ID_COUNT] = {false};
    for (size_t i = 0; i < formatter_frames.left; i += 2)
        seen[formatter_frames.at[i]] = true;
    for (guint i = 0; i < descriptions->len; i++) {
        int32_t id = g_array_index(descriptions, struct auxtrace_unit, i).trace_id;
        if (id != 0 && seen[id << 1 | 1])
            perf_buffer_groups_join(groups, group, i);
    }
}

static void scan_span(struct auxtrace_bytes span, const GArray *descriptions,
                      struct perf_buffer_groups *groups, guint group)
{
    uint8_t buffer[SCAN_BYTES];
    for (uint64_t done = 0; done < span.size && !perf_buffer_groups_are_one(groups);
         done += SCAN_BYTES) {
        struct auxtrace_bytes part = span;
        part.offset += done;
        part.size = MIN(span.size - done, SCAN_BYTES);
        join_ids_in(file_read_part(part, buffer), descriptions, groups, group);
    }
}

void coresight_sinks_join_by_content(const GArray *descriptions,
                                     const struct perf_aux_ranges *ranges,
                                     struct perf_buffer_groups *groups)
{
    for (guint i = 0; i < ranges->list->len; i++) {
        const struct perf_aux_range *range = &g_array_index(ranges->list, struct perf_aux_range, i);
        guint group = perf_buffer_groups_of_cpu(groups, range->aux.cpu);
        bool is_of_unknown_cpu = group == descriptions->len;
        if (range->aux.raw || is_of_unknown_cpu)
            continue;
        const struct auxtrace_bytes *spans = perf_aux_ranges_spans(ranges, range);
        for (guint j = 0; j < range->span_count; j++)
            scan_span(spans[j], descriptions, groups, group);
    }
}
