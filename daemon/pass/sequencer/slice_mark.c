#include "daemon/pass/sequencer/slice_mark.h"

static const struct flow_slice *slice_at(const struct flow *flow, guint index)
{
    return &g_array_index(flow->slices, struct flow_slice, index);
}

static void pass_slice(struct slice_mark *mark, const struct flow_slice *slice)
{
    uint64_t instructions = slice->is_gap ? 0 : slice->execution.instructions;
    mark->instructions += instructions;
    mark->rank = instructions > 0 ? 0 : mark->rank + 1;
}

struct slice_mark slice_mark_of(const struct queued_chunk *source, guint index)
{
    struct slice_mark mark = {.chunk = source->chunk->number};
    if (source->state != CHUNK_DECODED)
        return mark;
    const struct flow *flow = source->flow;
    for (guint i = 0; i < index; i++)
        pass_slice(&mark, slice_at(flow, i));
    mark.chunk_instructions = flow->counts.instructions;
    mark.byte = index < flow->slices->len ? slice_at(flow, index)->byte : UINT32_MAX;
    return mark;
}

bool slice_mark_find(const struct slice_mark *mark, const struct flow *flow, guint *index)
{
    bool is_first = mark->instructions == 0 && mark->rank == 0;
    struct slice_mark at = {0};
    for (*index = 0; is_first || flow->counts.instructions == mark->chunk_instructions; ++*index) {
        if (at.instructions == mark->instructions && at.rank == mark->rank)
            return true;
        if (*index == flow->slices->len)
            break;
        pass_slice(&at, slice_at(flow, *index));
    }
    for (*index = 0; *index < flow->slices->len && slice_at(flow, *index)->byte < mark->byte;)
        ++*index;
    return false;
}
