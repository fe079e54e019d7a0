#include "daemon/replay/results.h"

#include "daemon/replay/follow.h"

/*
 * A bookmark's tally has what has run since the bookmark last read the thread. If there is no such
 * tally, it has never read the thread. This bit tells the IDs of those tallies from observers'.
 */
#define BOOKMARK (UINT64_C(1) << 63)

struct arrived {
    struct frozen *frozen;
    struct tallies tallies;
};

static void free_arrived(void *pointer)
{
    struct arrived *arrived = pointer;
    frozen_free(arrived->frozen);
    tallies_clear(&arrived->tallies);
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
    struct tallies *tallies = &from->follow->graph.tallies;
    struct arrived arrived = {g_steal_pointer(&from->frozen), *tallies};
    *tallies = (struct tallies){0};
    g_queue_push_tail(&results->arrivals, g_memdup2(&arrived, sizeof arrived));
}

static struct tally *add_bookmark(struct graph *graph, uint64_t id)
{
    struct tally *tally = tallies_add(&graph->tallies, id);
    tallies_set_counting(&graph->tallies, tally, true);
    return tally;
}

/* For a bookmark that has read a thread that is arriving, and has never read this one. */
static void add_unread_bookmark(struct graph *graph, uint64_t id)
{
    struct tally *tally = add_bookmark(graph, id);
    for (uint32_t node = ROOT_NODE; node < graph->tree.end; node++)
        tally_add(tally, node, counts_read(&graph->counts, node));
    link_log_add_all(&tally->counts.links, &graph->counts.links, NULL);
}

static void add_unread_counts(struct tally *tally, const struct arrived *arrived,
                              const uint32_t *map)
{
    const struct tally *unread = tallies_find(&arrived->tallies, tally->id);
    if (unread) {
        tally_add_all(tally, unread, map);
        return;
    }
    for (uint32_t node = ROOT_NODE; node < arrived->frozen->end; node++)
        tally_add(tally, map[node], frozen_counts(arrived->frozen, node));
    link_log_add_all(&tally->counts.links, &arrived->frozen->links, map);
}

static void add_arrived(struct graph *graph, const struct arrived *arrived)
{
    for (unsigned i = 0; i < arrived->tallies.count; i++) {
        uint64_t id = arrived->tallies.list[i].id;
        if (id & BOOKMARK && !tallies_find(&graph->tallies, id))
            add_unread_bookmark(graph, id);
    }
    g_autofree uint32_t *map = frozen_add_to(arrived->frozen, graph);
    for (unsigned i = 0; i < graph->tallies.count; i++) {
        if (graph->tallies.list[i].id & BOOKMARK)
            add_unread_counts(&graph->tallies.list[i], arrived, map);
    }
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
        tallies_renumber_links(&arrived->tallies, map);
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

struct thread_profile *results_copy_profile(struct results *results, uint64_t observer,
                                            bool with_links)
{
    struct profile_source source = source_of(results);
    const struct tally *tally = tallies_find(&source.graph->tallies, observer);
    return tally || observer == NO_OBSERVER ? thread_profile_new(source, tally, with_links) : NULL;
}

struct thread_profile *results_copy_changes(struct results *results, uint64_t bookmark,
                                            bool with_links)
{
    struct profile_source source = source_of(results);
    struct graph *graph = &results->follow->graph;
    struct tally *tally = tallies_find(&graph->tallies, bookmark | BOOKMARK);
    if (!tally) {
        add_bookmark(graph, bookmark | BOOKMARK);
        return thread_profile_new(source, NULL, with_links);
    }
    if (tally->counted->len == 0)
        return NULL;
    struct thread_profile *profile = thread_profile_new(source, tally, with_links);
    tally_reset(tally, !results->frozen);
    return profile;
}

void results_drop_bookmark(struct results *results, uint64_t bookmark)
{
    add_arrivals(results);
    struct graph *graph = &results->follow->graph;
    struct tally *tally = tallies_find(&graph->tallies, bookmark | BOOKMARK);
    if (tally) {
        tallies_remove(&graph->tallies, tally);
        graph_charge(graph);
    }
}
