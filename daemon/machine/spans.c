#include "daemon/machine/spans.h"

#include "daemon/machine/dated_array.h"

static struct time_span *span_at(GArray *spans, guint index)
{
    return &g_array_index(spans, struct time_span, index);
}

struct time_span *spans_last(GArray *spans)
{
    return dated_array_length(spans) > 0 ? span_at(spans, spans->len - 1) : NULL;
}

int64_t spans_add(GArray **spans, struct time_span span)
{
    if (!*spans)
        *spans = g_array_new(false, false, sizeof span);
    int64_t growth = 1;
    for (const struct time_span *last = NULL;
         (last = spans_last(*spans)) && last->until > span.from; growth--) {
        span.from = MIN(span.from, last->from);
        span.until = MAX(span.until, last->until);
        g_array_set_size(*spans, (*spans)->len - 1);
    }
    g_array_append_val(*spans, span);
    return growth;
}

bool spans_find(GArray *spans, int64_t from, int64_t until, GArray *found)
{
    guint first = dated_array_count_to(spans, from);
    if (first > 0 && span_at(spans, first - 1)->until >= from)
        first--;
    guint end = dated_array_count_to(spans, until);
    if (found && first < end)
        g_array_append_vals(found, span_at(spans, first), end - first);
    return first < end;
}

guint spans_forget(GArray *spans, int64_t position)
{
    return dated_array_forget(spans, position, 1);
}
