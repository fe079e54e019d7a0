/* No count is lost when a log is compacted, cold contexts are merged, or a graph is frozen. */
#include "daemon/replay/graph/cold_contexts.h"
#include "daemon/replay/graph/frozen.h"
#include "daemon/replay/graph/paths.h"
#include "tests/unit/made_up_program.h"

#include <string.h>

enum {
    LOG_NODES = 40,
    LOG_LINKS = 50,
    NODES = 2000,
};

/* The model of a log spreads its few nodes and links over all the bits that those may have. */
struct log_model {
    uint32_t node_step;
    uint64_t counts[LOG_NODES][LOG_LINKS];
};

#define LINK_STEP (((1U << LINK_NUMBER_BITS) - 1) / LOG_LINKS)

static uint64_t random_count(GRand *random, int most_bits)
{
    uint64_t power = UINT64_C(1) << g_rand_int_range(random, 0, most_bits + 1);
    return g_rand_boolean(random) ? power : power - (power > 1);
}

static void add_randomly(struct link_log *log, struct log_model *model, GRand *random)
{
    int most_bits = g_rand_boolean(random) ? LINK_LOG_COUNT_BITS : 40;
    uint32_t nodes = (uint32_t)g_rand_int_range(random, 1, LOG_NODES);
    for (int left = g_rand_int_range(random, 0, 3000); left > 0; left--) {
        uint32_t node = LOG_NODES - 1 - g_rand_int(random) % nodes;
        uint32_t link = g_rand_int(random) % LOG_LINKS;
        uint64_t count = random_count(random, most_bits);
        link_log_add(log,
                     (struct link_count){node * model->node_step, (link + 1) * LINK_STEP, count});
        model->counts[node][link] += count;
    }
}

static void assert_log(const struct link_log *log, const struct log_model *model)
{
    uint64_t counts[LOG_NODES][LOG_LINKS] = {0};
    for (size_t i = 0; i < link_log_length(log); i++) {
        struct link_count entry = link_log_at(log, i);
        g_assert_true(entry.node % model->node_step == 0 && entry.link % LINK_STEP == 0);
        counts[entry.node / model->node_step][entry.link / LINK_STEP - 1] += entry.count;
    }
    g_assert_cmpmem(counts, sizeof counts, model->counts, sizeof model->counts);
}

static void test_compacting_keeps_every_sum(void)
{
    for (guint32 seed = 0; seed < 20; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct log_model model = {.node_step = 1 + seed * seed};
        uint32_t node_end = (LOG_NODES - 1) * model.node_step + 1;
        struct link_log log = {0};
        link_log_compact(&log, node_end);
        for (int round = 0; round < 10; round++) {
            add_randomly(&log, &model, random);
            assert_log(&log, &model);
            link_log_compact(&log, node_end);
            if (g_rand_boolean(random))
                link_log_trim(&log);
            assert_log(&log, &model);
            g_assert_cmpuint(link_log_length(&log), <=, 2 * LOG_NODES * LOG_LINKS);
            g_assert_false(link_log_is_loose(&log, node_end));
        }
        link_log_clear(&log);
    }
}

static void test_a_log_is_copied_under_other_nodes(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct log_model model = {.node_step = 1};
    struct link_log log = {0};
    for (int round = 0; round < 4; round++)
        add_randomly(&log, &model, random);
    struct log_model moved = {.node_step = ((1 << TREE_NODE_BITS) - 1) / (LOG_NODES - 1)};
    uint32_t map[LOG_NODES];
    for (uint32_t node = 0; node < LOG_NODES; node++) {
        uint32_t to = node % 5 == 0 ? NO_CONTEXT : node | 1;
        map[node] = to * moved.node_step;
        for (uint32_t link = 0; to != NO_CONTEXT && link < LOG_LINKS; link++)
            moved.counts[to][link] += 2 * model.counts[node][link];
    }
    struct link_log copy = {0};
    link_log_add_all(&copy, &log, map);
    link_log_add_all(&copy, &log, map);
    assert_log(&copy, &moved);
    link_log_clear(&copy);
    link_log_clear(&log);
}

/* Adds contexts below those that a thread could be in, with counts of all sizes. */
static void grow_randomly(struct graph *graph, GRand *random, int most_bits)
{
    struct tree *tree = &graph->tree;
    uint32_t code = tree_intern_code(tree, &program_code)->index;
    for (int i = 0; i < NODES; i++) {
        uint32_t parent = (uint32_t)g_rand_int_range(random, ROOT_NODE, (int)tree->end);
        if (parent != ROOT_NODE && tree->nodes[parent].code == NO_CODE)
            continue;
        struct place place = place_at((char)g_rand_int_range(random, 'a', 'a' + FUNCTIONS), 0);
        const struct label *label =
            labels_of_place(tree->labels, &place, g_rand_int(random) % SLOTS, ENTRY_CALL);
        uint32_t node = tree_find_or_add(tree, (struct child){parent, code, label_summarize(label)},
                                         NO_CONTEXT);
        struct node_counts more = {random_count(random, most_bits), random_count(random, most_bits),
                                   random_count(random, most_bits)};
        graph_count(graph, (struct link_count){node, label->function, more.calls}, more);
    }
}

static char function_of_node(const struct tree *tree, uint32_t node)
{
    return function_of_label(tree->nodes[node].label);
}

/* Each node's counts with its callees'. The caller frees them. */
static struct node_counts *find_totals(const struct tree *tree, const struct counts *counts)
{
    struct node_counts *totals = g_new0(struct node_counts, tree->end);
    for (uint32_t node = tree->end; node-- > ROOT_NODE;) {
        node_counts_add(&totals[node], counts_read(counts, node));
        g_assert_cmpuint(tree->nodes[node].parent, <, node);
        node_counts_add(&totals[tree->nodes[node].parent], totals[node]);
    }
    return totals;
}

static void assert_same_counts(struct node_counts a, struct node_counts b)
{
    g_assert_cmpuint(a.calls, ==, b.calls);
    g_assert_cmpuint(a.instructions, ==, b.instructions);
    g_assert_cmpuint(a.nanoseconds, ==, b.nanoseconds);
}

/* A node that is kept has its whole path and its total. Any other has its function and a caller. */
static void assert_merged_well(const struct cold_contexts *cold, const struct tree *merged,
                               const struct counts *merged_counts, const uint32_t *map)
{
    const struct tree *tree = cold->tree;
    g_autofree struct node_counts *before = find_totals(tree, cold->counts);
    g_autofree struct node_counts *after = find_totals(merged, merged_counts);
    assert_same_counts(after[ROOT_NODE], before[ROOT_NODE]);
    g_autofree uint32_t *nearest_kept = g_new(uint32_t, tree->end);
    nearest_kept[ROOT_NODE] = ROOT_NODE;
    for (uint32_t node = ROOT_NODE + 1; node < tree->end; node++) {
        const struct node *old = &tree->nodes[node];
        const struct node *now = &merged->nodes[map[node]];
        g_assert_cmpint(function_of_node(merged, map[node]), ==, function_of_node(tree, node));
        nearest_kept[node] = now->code != NO_CODE ? map[node] : nearest_kept[old->parent];
        if (now->code != NO_CODE) {
            g_assert_true(now->label == old->label && now->parent == map[old->parent]);
            g_assert_true(now->depth == old->depth && now->last_call == map[old->last_call]);
            assert_same_counts(after[map[node]], before[node]);
            continue;
        }
        uint32_t group = function_of_node(tree, node) == '*' ? map[node] : now->parent;
        g_assert_cmpint(function_of_node(merged, group), ==, '*');
        g_assert_cmpuint(merged->nodes[group].parent, ==, nearest_kept[node]);
    }
}

static void assert_hottest_are_kept(const struct cold_contexts *cold, const struct tree *merged,
                                    const uint32_t *map)
{
    const struct tree *tree = cold->tree;
    g_autofree struct node_counts *totals = find_totals(tree, cold->counts);
    g_autofree bool *is_held = g_new0(bool, tree->end);
    for (size_t i = 0; i < cold->held_count; i++) {
        for (uint32_t node = cold->held[i]; node > ROOT_NODE; node = tree->nodes[node].parent)
            is_held[node] = true;
    }
    uint32_t kept = 0;
    uint64_t coldest_kept = UINT64_MAX;
    uint64_t hottest_merged = 0;
    for (uint32_t node = ROOT_NODE + 1; node < tree->end; node++) {
        bool is_kept = merged->nodes[map[node]].code != NO_CODE;
        g_assert_true(is_kept || !is_held[node]);
        kept += is_kept && !is_held[node];
        if (is_kept && !is_held[node])
            coldest_kept = MIN(coldest_kept, totals[node].instructions);
        else if (!is_kept && tree->nodes[node].code != NO_CODE)
            hottest_merged = MAX(hottest_merged, totals[node].instructions);
    }
    g_assert_cmpuint(kept, <=, cold->most_kept);
    g_assert_true(kept > 0 || cold->most_kept < 100);
    g_assert_cmpuint(hottest_merged, <, coldest_kept);
}

static uint32_t random_held(const struct tree *tree, GRand *random)
{
    uint32_t node = g_rand_int(random) % tree->end;
    return tree->nodes[node].code == NO_CODE ? NO_CONTEXT : node;
}

static void merge_and_check(struct graph *graph, GRand *random, uint32_t most_kept)
{
    uint32_t held[5];
    for (size_t i = 0; i < G_N_ELEMENTS(held); i++)
        held[i] = random_held(&graph->tree, random);
    struct tree tree = graph->tree;
    struct counts counts = graph->counts;
    struct cold_contexts cold = {&tree, &counts, held, G_N_ELEMENTS(held), most_kept};
    tree_init_with_codes(&graph->tree, &tree);
    g_autofree uint32_t *map = cold_contexts_merge(&graph->tree, &cold);
    graph->counts = (struct counts){0};
    counts_add_all(&graph->counts, &counts, map);
    g_assert_cmpuint(map[NO_CONTEXT], ==, NO_CONTEXT);
    assert_merged_well(&cold, &graph->tree, &graph->counts, map);
    assert_hottest_are_kept(&cold, &graph->tree, map);
    counts_clear(&counts);
    tree_clear(&tree);
}

static void test_cold_contexts_are_merged_again_and_again(void)
{
    static const uint32_t most_kept[] = {2 * NODES, 300, 100, 300, 10, 0};
    for (guint32 seed = 0; seed < 10; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct graph graph;
        graph_init(&graph, shared_links(), 64);
        for (size_t i = 0; i < G_N_ELEMENTS(most_kept); i++) {
            if (i % 3 != 2)
                grow_randomly(&graph, random, seed % 2 ? 12 : 48);
            merge_and_check(&graph, random, most_kept[i]);
        }
        graph_clear(&graph);
        assert_budget_is_returned();
    }
}

/* grow_randomly() gives each function one link, which counts its calls. */
static void sum_by_function(const struct graph *graph, const struct counts *counts,
                            struct node_counts sums[FUNCTIONS])
{
    uint64_t by_links[FUNCTIONS] = {0};
    for (size_t i = 0; i < link_log_length(&counts->links); i++) {
        struct link_count entry = link_log_at(&counts->links, i);
        g_assert_cmpint(function_of_node(&graph->tree, entry.node), ==,
                        function_of_label(entry.link));
        by_links[function_of_label(entry.link) - 'a'] += entry.count;
    }
    memset(sums, 0, FUNCTIONS * sizeof *sums);
    for (uint32_t node = ROOT_NODE + 1; node < graph->tree.end; node++) {
        if (function_of_node(&graph->tree, node) != '*')
            node_counts_add(&sums[function_of_node(&graph->tree, node) - 'a'],
                            counts_read(counts, node));
    }
    for (int i = 0; i < FUNCTIONS; i++)
        g_assert_cmpuint(by_links[i], ==, sums[i].calls);
}

static void test_a_graph_is_halved_with_its_unread_counts(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct graph graph;
    graph_init(&graph, shared_links(), 64);
    grow_randomly(&graph, random, 20);
    unread_list_add(&graph.unread, 1);
    grow_randomly(&graph, random, 20);
    uint32_t node = graph.tree.end - 1;
    struct node held_node = graph.tree.nodes[node];
    g_autoptr(GPtrArray) held = g_ptr_array_new();
    g_ptr_array_add(held, &node);
    g_ptr_array_add(held, &node); /* a pointer may be there twice */

    struct node_counts sums[2][2][FUNCTIONS];
    size_t sizes[2];
    for (int is_after = 0; is_after <= 1; is_after++) {
        if (is_after)
            graph_merge_cold(&graph, held);
        graph_tidy(&graph);
        sizes[is_after] = graph_size(&graph);
        sum_by_function(&graph, &graph.counts, sums[is_after][0]);
        sum_by_function(&graph, &unread_list_find(&graph.unread, 1)->counts, sums[is_after][1]);
    }
    g_assert_cmpmem(sums[0], sizeof sums[0], sums[1], sizeof sums[1]);
    g_assert_cmpuint(sizes[1], <=, sizes[0] / 2);
    g_assert_cmpuint(graph.tree.nodes[node].label, ==, held_node.label);
    g_assert_cmpuint(graph.tree.nodes[node].depth, ==, held_node.depth);
    graph_clear(&graph);
    assert_budget_is_returned();
}

/* Freezing packs the usual values of these into a few bits. */
static void vary_nodes(struct tree *tree, GRand *random)
{
    for (int i = 0; i < 600; i++) {
        uint32_t parent = (uint32_t)g_rand_int_range(random, ROOT_NODE, (int)tree->end);
        struct flow_code code = {&program, LOAD_ADDRESS * (uint64_t)i, false};
        struct place place = place_at('a', 0);
        struct child child = {
            parent, tree_intern_code(tree, &code)->index,
            label_summarize(labels_of_place(tree->labels, &place, (uint64_t)i + SLOTS,
                                            g_rand_int_range(random, 0, ENTRY_MERGED)))};
        const uint32_t last_calls[] = {NO_CONTEXT, parent, tree->nodes[parent].last_call};
        tree_add(tree, child, last_calls[i % 3]);
    }
}

static void assert_node_is_back(const struct tree *tree, uint32_t index, const struct node *old)
{
    struct child child = {old->parent, old->code,
                          label_summarize(labels_get(tree->labels, old->label))};
    g_assert_cmpuint(tree_find(tree, child), ==, index);
    const struct node *node = &tree->nodes[index];
    g_assert_cmpuint(node->last_call, ==, old->last_call);
    g_assert_true(node->depth == old->depth && node->entry == old->entry);
}

static void test_freezing_keeps_everything(void)
{
    for (int most_bits = 14; most_bits < 50; most_bits += 6) {
        g_autoptr(GRand) random = g_rand_new_with_seed((guint32)most_bits);
        struct graph graph;
        graph_init(&graph, shared_links(), 64);
        grow_randomly(&graph, random, most_bits);
        vary_nodes(&graph.tree, random);
        uint32_t looped = graph.tree.nodes[graph.tree.end - 1].label;
        paths_note_loop(&graph, looped);
        struct node_counts sums[3][FUNCTIONS];
        sum_by_function(&graph, &graph.counts, sums[0]);
        uint32_t end = graph.tree.end;
        g_autofree struct node *nodes = g_memdup2(graph.tree.nodes, end * sizeof *nodes);
        g_autofree struct node_counts *counts = g_new(struct node_counts, end);
        for (uint32_t node = 0; node < end; node++)
            counts[node] = counts_read(&graph.counts, node);

        struct frozen *frozen = frozen_new(&graph);
        struct graph other;
        graph_init(&other, shared_links(), 64);
        g_autofree uint32_t *map = frozen_add_to(frozen, &other);
        frozen_thaw(frozen, &graph);
        g_assert_cmpuint(graph.tree.end, ==, end);
        g_assert_true(g_hash_table_contains(graph.looped, GUINT_TO_POINTER(looped)));
        for (uint32_t node = ROOT_NODE + 1; node < end; node++) {
            assert_node_is_back(&graph.tree, node, &nodes[node]);
            assert_same_counts(counts_read(&graph.counts, node), counts[node]);
            assert_same_counts(counts_read(&other.counts, map[node]), counts[node]);
        }
        sum_by_function(&graph, &graph.counts, sums[1]);
        sum_by_function(&other, &other.counts, sums[2]);
        g_assert_cmpmem(sums[0], sizeof sums[0], sums[1], sizeof sums[1]);
        g_assert_cmpmem(sums[0], sizeof sums[0], sums[2], sizeof sums[2]);
        graph_clear(&other);
        graph_clear(&graph);
        assert_budget_is_returned();
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    program_init();
    g_test_add_func("/log/compact", test_compacting_keeps_every_sum);
    g_test_add_func("/log/copy", test_a_log_is_copied_under_other_nodes);
    g_test_add_func("/cold/again", test_cold_contexts_are_merged_again_and_again);
    g_test_add_func("/cold/graph", test_a_graph_is_halved_with_its_unread_counts);
    g_test_add_func("/frozen/everything", test_freezing_keeps_everything);
    return g_test_run();
}
