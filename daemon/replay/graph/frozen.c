#include "daemon/replay/graph/frozen.h"

#include "daemon/base/large_array.h"

enum {
    LAST_USUAL_CODE = (1 << (32 - TREE_NODE_BITS)) - 1
};

/* A node that its frozen form does not say all of. */
struct unusual_node {
    uint32_t index;
    uint32_t code;
    uint32_t last_call;
};

static uint32_t usual_last_call(const struct tree *tree, uint32_t index)
{
    const struct node *node = &tree->nodes[index];
    bool was_jumped_to =
        node->entry == ENTRY_JUMP || node->entry == ENTRY_MIDDLE || node->entry == ENTRY_RETURN;
    return was_jumped_to && node->code != NO_CODE ? tree->nodes[node->parent].last_call : index;
}

struct frozen *frozen_new(struct graph *graph)
{
    graph_flush(graph);
    const struct tree *tree = &graph->tree;
    struct frozen *frozen = g_new(struct frozen, 1);
    *frozen = (struct frozen){
        .nodes = large_array_finish(NULL, tree->end, sizeof(struct frozen_node)),
        .end = tree->end,
        .links = graph->counts.links,
        .large_counts = g_array_new(false, false, sizeof(struct node_counts)),
        .unusual_nodes = g_array_new(false, false, sizeof(struct unusual_node)),
        .budget = tree->labels->budget,
    };
    graph->counts.links = (struct link_log){0};
    link_log_trim(&frozen->links);
    for (uint32_t i = 0; i < tree->end; i++) {
        const struct node *node = &tree->nodes[i];
        frozen->nodes[i] = (struct frozen_node){
            node->parent & ((1 << TREE_NODE_BITS) - 1), node->code & LAST_USUAL_CODE, node->label,
            frozen_pack(frozen->large_counts, counts_read(&graph->counts, i))};
        if (G_UNLIKELY(node->code > LAST_USUAL_CODE || node->last_call != usual_last_call(tree, i)))
            g_array_append_vals(frozen->unusual_nodes,
                                &(struct unusual_node){i, node->code, node->last_call}, 1);
    }
    graph_empty(graph);
    frozen->size = frozen->end * sizeof *frozen->nodes + link_log_size(&frozen->links) +
                   frozen->large_counts->len * sizeof(struct node_counts) +
                   frozen->unusual_nodes->len * sizeof(struct unusual_node);
    budget_charge(frozen->budget, RESOURCE_PROFILE_BYTES, frozen->size);
    return frozen;
}

void frozen_free(struct frozen *frozen)
{
    if (!frozen)
        return;
    budget_give(frozen->budget, RESOURCE_PROFILE_BYTES, frozen->size);
    large_array_free(frozen->nodes);
    link_log_clear(&frozen->links);
    g_array_unref(frozen->large_counts);
    g_array_unref(frozen->unusual_nodes);
    g_free(frozen);
}

void frozen_renumber_links(struct frozen *frozen, const uint32_t *map)
{
    size_t before = link_log_size(&frozen->links);
    link_log_renumber(&frozen->links, map);
    size_t saved = before - link_log_size(&frozen->links);
    frozen->size -= saved;
    budget_give(frozen->budget, RESOURCE_PROFILE_BYTES, saved);
}

void frozen_thaw(struct frozen *frozen, struct graph *graph)
{
    struct tree *tree = &graph->tree;
    const struct unusual_node *unusual = (const void *)frozen->unusual_nodes->data;
    guint taken = 0;
    for (uint32_t i = ROOT_NODE; i < frozen->end; i++) {
        const struct frozen_node *node = &frozen->nodes[i];
        bool is_usual = taken == frozen->unusual_nodes->len || unusual[taken].index != i;
        if (i > ROOT_NODE)
            tree_add(tree,
                     (struct child){node->parent, is_usual ? node->code : unusual[taken].code,
                                    label_summarize(labels_get(tree->labels, node->label))},
                     NO_CONTEXT);
        tree->nodes[i].last_call = is_usual ? usual_last_call(tree, i) : unusual[taken].last_call;

        taken += !is_usual;
        *counts_of(&graph->counts, i) = frozen_counts(frozen, i);
    }
    graph->counts.links = frozen->links;
    frozen->links = (struct link_log){0};
    frozen_free(frozen);
    graph_tidy(graph);
}

uint32_t *frozen_add_to(const struct frozen *frozen, struct graph *graph)
{
    uint32_t *map = g_new0(uint32_t, frozen->end);
    map[ROOT_NODE] = ROOT_NODE;
    for (uint32_t i = ROOT_NODE + 1; i < frozen->end; i++) {
        const struct frozen_node *node = &frozen->nodes[i];
        struct child child = {map[node->parent], NO_CODE,
                              label_summarize(labels_get(graph->tree.labels, node->label))};
        map[i] = tree_find_or_add(&graph->tree, child, NO_CONTEXT);
        node_counts_add(counts_of(&graph->counts, map[i]), frozen_counts(frozen, i));
    }
    link_log_add_all(&graph->counts.links, &frozen->links, map);
    return map;
}
