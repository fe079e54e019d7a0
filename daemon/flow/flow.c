#include "daemon/flow/flow.h"

struct flow *flow_new(void)
{
    struct flow *flow = g_new0(struct flow, 1);
    flow->slices = g_array_new(false, false, sizeof(struct flow_slice));
    return flow;
}

void flow_free(struct flow *flow)
{
    if (!flow)
        return;
    g_free(flow->words);
    g_free(flow->events);
    g_free(flow->stamps);
    g_array_unref(flow->slices);
    g_free(flow);
}

size_t flow_size(const struct flow *flow)
{
    return sizeof *flow + flow->word_count * sizeof(flow_word) +
           flow->event_count * sizeof(struct flow_event) +
           flow->stamp_count * sizeof(struct flow_stamp) +
           flow->slices->len * sizeof(struct flow_slice);
}
