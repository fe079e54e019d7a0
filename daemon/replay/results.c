#include "daemon/replay/results.h"

#include "daemon/replay/follow.h"

struct arrived {
    struct frozen *frozen;
    struct unread_list unread;
};

static void free_arrived(void *pointer)
{
    struct arrived *arrived = pointer;
    frozen_free(arrived->frozen);
    unread_list_clear(&arrived->unread);
    g_free(arrived);
}

void results_clear(struct results *results)
{
    frozen_free(results->frozen);
    g_queue_clear_full(&results->arrivals, free_arrived);
}

void results_freeze(struct results *results)
{
    if (!results->frozen)
        results->frozen = frozen_new(&results->follow->graph);
}

void results_thaw(struct results *results)
{
    if (results->frozen)
        frozen_thaw(g_steal_pointer(&results->frozen), &results->follow->graph);
}

void results_take(struct results *results, struct results *from)
{
    results_freeze(from);
    struct unread_list *unread = &from->follow->graph.unread;
    struct arrived arrived = {g_steal_pointer(&from->frozen), *unread};
    *unread = (struct unread_list){0};
    g_queue_push_tail(&results->arrivals, g_memdup2(&arrived, sizeof arrived));
}

/* For a bookmark that has read a thread that is arriving, and has never read this one. */
static void add_unread_bookmark(struct graph *graph, uint64_t id)
{
    struct unread *since = unread_list_add(&graph->unread, id);
    for (uint32_t node = ROOT_NODE; node < graph->tree.end; node++)
        unread_add(since, node, counts_read(&graph->counts, node));
    link_log_add_all(&since->counts.links, &graph->counts.links, NULL);
}

static void add_unread_counts(struct unread *since, const struct arrived *arrived,
                              const uint32_t *map)
{
    const struct unread *unread = unread_list_find(&arrived->unread, since->bookmark);
    if (unread) {
        unread_add_all(since, unread, map);
        return;
    }
    for (uint32_t node = ROOT_NODE; node < arrived->frozen->end; node++)
        unread_add(since, map[node], frozen_counts(arrived->frozen, node));
    link_log_add_all(&since->counts.links, &arrived->frozen->links, map);
}

static void add_arrived(struct graph *graph, const struct arrived *arrived)
{
    for (unsigned i = 0; i < arrived->unread.count; i++) {
        uint64_t id = arrived->unread.items[i].bookmark;
        if (!unread_list_find(&graph->unread, id))
            add_unread_bookmark(graph, id);
    }
    g_autofree uint32_t *map = frozen_add_to(arrived->frozen, graph);
    for (unsigned i = 0; i < graph->unread.count; i++)
        add_unread_counts(&graph->unread.items[i], arrived, map);
}

static void add_arrivals(struct results *results)
{
    if (g_queue_is_empty(&results->arrivals))
        return;
    struct graph *graph = &results->follow->graph;
    results_thaw(results);
    for (struct arrived *arrived = NULL; (arrived = g_queue_pop_head(&results->arrivals));) {
        add_arrived(graph, arrived);
        free_arrived(arrived);
        if (graph_tidy(graph))
            follow_merge_cold(results->follow);
    }
    /* The pass freezes only large graphs. A small one thaws quickly, and there is one per name. */
    if (graph_size(graph) <= GRAPH_ASSURED_BYTES)
        results_freeze(results);
}

void results_renumber_links(struct results *results, const uint32_t *map)
{
    graph_renumber_links(&results->follow->graph, map);
    if (results->frozen)
        frozen_renumber_links(results->frozen, map);
    for (const GList *link = results->arrivals.head; link; link = link->next) {
        struct arrived *arrived = link->data;
        frozen_renumber_links(arrived->frozen, map);
        unread_list_renumber_links(&arrived->unread, map);
    }
}

size_t results_size(const struct results *results)
{
    return graph_size(&results->follow->graph) +
           (results->frozen ? frozen_size(results->frozen) : 0);
}

size_t results_reducible_size(const struct results *results)
{
    size_t size = results_size(results);
    return size > graph_assured_size(&results->follow->graph) ? size : 0;
}

void results_tidy(struct results *results)
{
    add_arrivals(results);
    const struct budget *budget = results->follow->graph.links->labels.budget;
    if (results_reducible_size(results) <= budget_room(budget, RESOURCE_PROFILE_BYTES))
        return;
    bool was_frozen = results->frozen;
    results_thaw(results);
    follow_merge_cold(results->follow);
    if (was_frozen)
        results_freeze(results);
}

static struct profile_source source_of(struct results *results)
{
    add_arrivals(results);
    struct graph *graph = &results->follow->graph;
    if (graph->has_unflushed_cells)
        graph_flush(graph);
    return (struct profile_source){graph, results->frozen};
}

struct thread_profile *results_copy_profile(struct results *results, bool with_links)
{
    return thread_profile_new(source_of(results), NULL, with_links);
}

struct thread_profile *results_copy_changes(struct results *results, uint64_t bookmark,
                                            bool with_links)
{
    struct profile_source source = source_of(results);
    struct graph *graph = &results->follow->graph;
    struct unread *since = unread_list_find(&graph->unread, bookmark);
    if (!since) {
        unread_list_add(&graph->unread, bookmark);
        return thread_profile_new(source, NULL, with_links);
    }
    if (since->counted->len == 0)
        return NULL;
    struct thread_profile *profile = thread_profile_new(source, since, with_links);
    unread_reset(since, !results->frozen);
    return profile;
}

void results_drop_bookmark(struct results *results, uint64_t bookmark)
{
    add_arrivals(results);
    struct graph *graph = &results->follow->graph;
    struct unread *since = unread_list_find(&graph->unread, bookmark);
    if (since) {
        unread_list_remove(&graph->unread, since);
        graph_charge(graph);
    }
}
