#include "daemon/replay/graph/graph.h"

#include "daemon/replay/graph/cold_contexts.h"

enum {
    /* So that there is room for another graph of this size to be added to it. */
    MOST_NODES = 1 << (TREE_NODE_BITS - 1),
    /* Merging first keeps one node in this many, and goes on by the same factor if it must. */
    KEPT_SHARE = 8,
};

static struct budget *budget_of(const struct graph *graph)
{
    return graph->links->labels.budget;
}

void graph_charge(struct graph *graph)
{
    size_t size = tree_size(&graph->tree) + counts_size(&graph->counts) +
                  cell_cache_size(&graph->cache) + unread_list_size(&graph->unread);
    /* All workers share the budget's counters, so those are left alone for small changes. */
    if (size > graph->charged + graph->charged / 64)
        budget_charge(budget_of(graph), RESOURCE_PROFILE_BYTES, size - graph->charged);
    else if (size < graph->charged)
        budget_give(budget_of(graph), RESOURCE_PROFILE_BYTES, graph->charged - size);
    else
        return;
    graph->charged = size;
}

void graph_init(struct graph *graph, struct links *links, uint32_t max_depth)
{
    *graph = (struct graph){.links = links, .max_depth = max_depth};
    tree_init(&graph->tree, &links->labels);
    cell_cache_init(&graph->cache);
    graph_charge(graph);
}

void graph_clear(struct graph *graph)
{
    budget_give(budget_of(graph), RESOURCE_PROFILE_BYTES, graph->charged);
    tree_clear(&graph->tree);
    counts_clear(&graph->counts);
    cell_cache_clear(&graph->cache);
    unread_list_clear(&graph->unread);
    g_free(graph->path.nodes);
    g_free(graph->path.functions);
    g_clear_pointer(&graph->looped, g_hash_table_unref);
}

void graph_empty(struct graph *graph)
{
    struct graph old = *graph;
    graph_init(graph, old.links, old.max_depth);
    tree_clear(&graph->tree);
    tree_init_with_codes(&graph->tree, &old.tree);
    graph->refusals = old.refusals;
    graph->overflows = old.overflows;
    graph->merged_size = old.merged_size;
    graph->is_paused = old.is_paused;
    graph->looped = g_steal_pointer(&old.looped);
    graph->unread = old.unread;
    old.unread = (struct unread_list){0};
    graph_clear(&old);
    graph_charge(graph);
}

void graph_flush(struct graph *graph)
{
    graph->has_unflushed_cells = false;
    for (uint32_t i = 0; i <= graph->cache.mask; i++)
        graph_empty_cell(graph, &graph->cache.cells[i]);
}

void graph_drop_cells(struct graph *graph)
{
    graph_flush(graph);
    memset(graph->cache.cells, 0, cell_cache_size(&graph->cache));
}

size_t graph_assured_size(const struct graph *graph)
{
    return MAX(GRAPH_ASSURED_BYTES, graph->merged_size + graph->merged_size / 2);
}

/*
 * A graph may take as much as it leaves. So the largest graphs are merged long before the budget is
 * spent, and small ones are never touched.
 */
static size_t allowed_size(const struct graph *graph)
{
    uint64_t room = budget_room(budget_of(graph), RESOURCE_PROFILE_BYTES);
    return MAX(room, graph_assured_size(graph));
}

bool graph_tidy(struct graph *graph)
{
    if (cell_cache_is_crowded(&graph->cache, graph->tree.end) &&
        16 * cell_cache_size(&graph->cache) < allowed_size(graph))
        cell_cache_grow(&graph->cache);
    if (link_log_is_loose(&graph->counts.links, graph->tree.end))
        link_log_compact(&graph->counts.links, graph->tree.end);
    if (graph->unread.count > 0)
        unread_list_tidy(&graph->unread, graph->tree.end);
    size_t before = graph->charged;
    graph_charge(graph);
    return graph->charged != before &&
           (graph->charged > allowed_size(graph) || graph->tree.end >= MOST_NODES);
}

static void keep_hottest(struct graph *graph, const GPtrArray *held, uint32_t count)
{
    g_autofree uint32_t *indexes = g_new(uint32_t, held->len + 1);
    for (guint i = 0; i < held->len; i++)
        indexes[i] = *(uint32_t *)held->pdata[i];
    struct tree old = graph->tree;
    tree_init_with_codes(&graph->tree, &old);
    g_autofree uint32_t *map = cold_contexts_merge(
        &graph->tree, &(struct cold_contexts){&old, &graph->counts, indexes, held->len, count});
    tree_clear(&old);
    for (guint i = 0; i < held->len; i++)
        *(uint32_t *)held->pdata[i] = map[indexes[i]];
    struct counts old_counts = graph->counts;
    graph->counts = (struct counts){0};
    counts_add_all(&graph->counts, &old_counts, map);
    counts_clear(&old_counts);
    link_log_compact(&graph->counts.links, graph->tree.end);
    link_log_trim(&graph->counts.links);
    unread_list_renumber(&graph->unread, map);
    unread_list_tidy(&graph->unread, graph->tree.end);
    graph_charge(graph);
}

void graph_merge_cold(struct graph *graph, const GPtrArray *held)
{
    size_t goal = graph->charged / 2;
    graph_flush(graph);
    cell_cache_clear(&graph->cache);
    cell_cache_init(&graph->cache);
    graph->path.length = 0;
    /* What was only repeated in the log may be enough. */
    link_log_compact(&graph->counts.links, graph->tree.end);
    link_log_trim(&graph->counts.links);
    graph_charge(graph);
    for (uint32_t count = graph->tree.end;
         count > 0 && (graph->charged > goal || graph->tree.end >= MOST_NODES);) {
        count /= KEPT_SHARE;
        keep_hottest(graph, held, count);
        graph->refusals++;
    }
    graph->merged_size = graph->charged > goal ? graph->charged : 0;
}

void graph_renumber_links(struct graph *graph, const uint32_t *map)
{
    graph_drop_cells(graph);
    link_log_renumber(&graph->counts.links, map);
    unread_list_renumber_links(&graph->unread, map);
    graph_charge(graph);
}
