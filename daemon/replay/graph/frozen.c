#include "daemon/replay/graph/frozen.h"

static uint64_t pack(struct frozen *frozen, struct node_counts counts)
{
    if (G_LIKELY((counts.calls >> FROZEN_CALL_BITS |
                  counts.instructions >> FROZEN_INSTRUCTION_BITS |
                  counts.nanoseconds >> FROZEN_TIME_BITS) == 0))
        return counts.calls | counts.instructions << FROZEN_CALL_BITS |
               counts.nanoseconds << (FROZEN_CALL_BITS + FROZEN_INSTRUCTION_BITS);
    g_array_append_val(frozen->large_counts, counts);
    return UINT64_C(1) << 63 | (frozen->large_counts->len - 1);
}

struct frozen *frozen_new(struct graph *graph)
{
    graph_flush(graph);
    const struct tree *tree = &graph->tree;
    struct frozen *frozen = g_new(struct frozen, 1);
    *frozen = (struct frozen){
        .nodes = g_new(struct frozen_node, tree->end),
        .end = tree->end,
        .links = graph->counts.links,
        .large_counts = g_array_new(false, false, sizeof(struct node_counts)),
        .budget = tree->labels->budget,
    };
    graph->counts.links = (struct link_log){0};
    link_log_trim(&frozen->links);
    for (uint32_t i = 0; i < tree->end; i++)
        frozen->nodes[i] = (struct frozen_node){tree->nodes[i].parent, tree->nodes[i].label,
                                                pack(frozen, counts_read(&graph->counts, i))};
    frozen->size = frozen->end * sizeof *frozen->nodes + link_log_size(&frozen->links) +
                   frozen->large_counts->len * sizeof(struct node_counts);
    budget_charge(frozen->budget, RESOURCE_PROFILE_BYTES, frozen->size);
    return frozen;
}

void frozen_free(struct frozen *frozen)
{
    if (!frozen)
        return;
    budget_give(frozen->budget, RESOURCE_PROFILE_BYTES, frozen->size);
    g_free(frozen->nodes);
    link_log_clear(&frozen->links);
    g_array_unref(frozen->large_counts);
    g_free(frozen);
}

uint32_t *frozen_add_to(const struct frozen *frozen, struct graph *graph)
{
    uint32_t *map = g_new0(uint32_t, frozen->end);
    map[ROOT_NODE] = ROOT_NODE;
    for (uint32_t i = ROOT_NODE + 1; i < frozen->end; i++) {
        const struct frozen_node *node = &frozen->nodes[i];
        struct child child = {map[node->parent], NO_CODE,
                              labels_get(graph->tree.labels, node->label)};
        map[i] = tree_find_or_add(&graph->tree, child, NO_CONTEXT);
        node_counts_add(counts_of(&graph->counts, map[i]), frozen_counts(frozen, i));
    }
    link_log_add_all(&graph->counts.links, &frozen->links, map);
    return map;
}
