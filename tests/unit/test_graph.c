/* Which contexts the call graph makes, and that its counts survive copying and freezing. */
#include "daemon/replay/graph/frozen.h"
#include "daemon/replay/graph/paths.h"
#include "daemon/replay/graph/thread_profile.h"
#include "daemon/replay/stack/frames.h"
#include "tests/unit/made_up_program.h"

/* A thread that runs the made-up program, and counts as replay does. */
struct runner {
    struct stack stack;
    struct graph graph;
    uint32_t node;
};

static void runner_arrive(struct runner *runner, enum outcome outcome, const struct place *source,
                          const struct place *target)
{
    struct arrival arrival = {outcome, runner->node, source, target};
    struct path path = paths_follow(&runner->graph, &runner->stack, &arrival);
    runner->node = path.node;
    if (path.is_entered && outcome != OUTCOME_RETURNED)
        graph_count_call(&runner->graph, path.node);
}

static void runner_init(struct runner *runner, uint32_t max_depth)
{
    *runner = (struct runner){0};
    start_program(&runner->stack, 64);
    graph_init(&runner->graph, shared_links(), max_depth);
    struct place entry = place_at('a', 0);
    runner_arrive(runner, OUTCOME_CALLED, NULL, &entry);
}

static void runner_clear(struct runner *runner)
{
    graph_clear(&runner->graph);
    stack_clear(&runner->stack);
    assert_budget_is_returned();
}

static char running_function(const struct runner *runner)
{
    return function_of_label(runner->graph.tree.nodes[runner->node].label);
}

/* Executes a slot of the running function, and takes its branch. */
static void run_slot(struct runner *runner, int slot, enum ending ending, struct place target)
{
    char function = running_function(runner);
    struct transfer transfer = transfer_of(function, slot, ending, target);
    struct graph *graph = &runner->graph;
    const struct link *link =
        links_between(graph->links, link_words(0, flow_word_of_block(transfer.block, true)), NULL,
                      &tree_intern_code(&graph->tree, &program_code)->linked);
    graph_count(graph, (struct link_count){runner->node, link->number, 1},
                (struct node_counts){.instructions = SLOT_INSTRUCTIONS});
    enum outcome outcome = stack_branch(&runner->stack, &transfer, stack_classify(&transfer));
    runner_arrive(runner, outcome, &transfer.from, &target);
}

static void call_and_return(struct runner *runner, int slot, char callee)
{
    char caller = running_function(runner);
    run_slot(runner, slot, CALLS, place_at(callee, 0));
    run_slot(runner, 0, RETURNS, place_at(caller, slot + 1));
}

/*
 * In "a2b", a has called b from slot 2. A dot is a site that is not kept. A path that begins with
 * "?" has unknown callers, and "*" is a [merged] context.
 */
static void append_path(GString *text, const struct thread_profile *profile, uint32_t index)
{
    const struct frozen_node *node = &profile->nodes[index];
    const struct label_key *label = label_numbered(node->label);
    if (node->parent == ROOT_NODE) {
        g_string_append(text, label->entry == ENTRY_UNSEEN ? "?" : "");
    } else {
        append_path(text, profile, node->parent);
        g_string_append_c(text,
                          label->site == NO_OFFSET ? '.' : (char)('0' + slot_at(label->site)));
    }
    g_string_append_c(text, function_of_label(node->label));
}

/* Each context as PATH=CALLS/INSTRUCTIONS, in the order that they were made. Frees the profile. */
static char *describe(struct thread_profile *profile)
{
    GString *text = g_string_new(NULL);
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++) {
        append_path(g_string_append(text, text->len > 0 ? " " : ""), profile, i);
        g_string_append_printf(text, "=%d/%d", (int)thread_profile_counts(profile, i).calls,
                               (int)thread_profile_counts(profile, i).instructions);
    }
    thread_profile_free(profile);
    return g_string_free(text, false);
}

#define assert_graph(graph, expected)                                                              \
    do {                                                                                           \
        g_autofree char *described =                                                               \
            describe(thread_profile_new((struct profile_source){graph, NULL}, NULL, false));       \
        g_assert_cmpstr(described, ==, expected);                                                  \
    } while (0)

static void test_call_sites_tell_contexts_apart(void)
{
    struct runner runner;
    runner_init(&runner, 64);
    call_and_return(&runner, 0, 'b');
    call_and_return(&runner, 1, 'b');
    call_and_return(&runner, 0, 'b');
    assert_graph(&runner.graph, "a=1/6 a0b=2/4 a1b=1/2");
    runner_clear(&runner);
}

static void test_recursive_calls_share_a_context(void)
{
    struct runner runner;
    runner_init(&runner, 64);
    call_and_return(&runner, 0, 'a');
    call_and_return(&runner, 1, 'a');
    assert_graph(&runner.graph, "a=1/4 a.a=2/4");
    runner_clear(&runner);
}

static void test_function_that_jumps_stays_in_the_path(void)
{
    struct runner runner;
    runner_init(&runner, 64);
    run_slot(&runner, 0, CALLS, place_at('b', 0));
    run_slot(&runner, 3, JUMPS, place_at('c', 0));
    run_slot(&runner, 0, RETURNS, place_at('a', 1));
    call_and_return(&runner, 1, 'd');
    assert_graph(&runner.graph, "a=1/4 a0b=1/2 a0b3c=1/2 a1d=1/2");
    runner_clear(&runner);
}

static void test_jumps_that_loop_hang_from_their_call(void)
{
    struct runner runner;
    runner_init(&runner, 64);
    for (const char *handler = "bcbde"; *handler; handler++)
        run_slot(&runner, 0, JUMPS, place_at(*handler, 0));
    assert_graph(&runner.graph, "a=1/2 a0b=2/4 a0b0c=1/2 a.d=1/2 a.e=1/0");
    runner_clear(&runner);
}

static void test_counting_goes_on_under_a_new_root_after_a_loss(void)
{
    struct runner runner;
    runner_init(&runner, 64);
    run_slot(&runner, 0, CALLS, place_at('b', 0));
    stack_lose(&runner.stack);
    run_slot(&runner, 0, RETURNS, place_at('a', 1));
    call_and_return(&runner, 1, 'c');
    assert_graph(&runner.graph, "a=1/2 a0b=1/2 ?a=0/2 ?a1c=1/2");
    runner_clear(&runner);
}

static void test_limits_cost_contexts_but_no_counts(void)
{
    struct runner runner;
    runner_init(&runner, 2);
    run_slot(&runner, 0, CALLS, place_at('b', 0));
    call_and_return(&runner, 0, 'c'); /* too deep */
    run_slot(&runner, 1, RETURNS, place_at('a', 1));
    assert_graph(&runner.graph, "a=1/2 a0b=1/4 ?c=1/2");
    g_assert_cmpuint(runner.graph.overflows, ==, 1);
    call_and_return(&runner, 1, 'c');
    call_and_return(&runner, 0, 'b');

    g_autoptr(GPtrArray) held = g_ptr_array_new();
    g_ptr_array_add(held, &runner.node);
    stack_list_contexts(&runner.stack, held);
    graph_merge_cold(&runner.graph, held);
    assert_graph(&runner.graph, "a=1/6 a.*=0/0 a.*.b=2/6 *=0/0 *.c=1/2 a.*.c=1/2");
    g_assert_cmpuint(runner.graph.refusals, >, 0);
    runner_clear(&runner);
}

/* The node of one and the same code, with this many calls on top of the base. */
static uint32_t node_on(struct graph *graph, enum frame_kind base, unsigned calls)
{
    static const struct place place = {.ip = 0x1000};
    struct stack stack;
    stack_init(&stack, &budget, 64);
    frames_restart(&stack, base);
    for (unsigned i = 0; i < calls; i++)
        frames_push(&stack, (struct stack_frame){.resume = place});
    uint32_t node = paths_follow(graph, &stack, &(struct arrival){.target = &place}).node;
    stack_clear(&stack);
    return node;
}

static bool is_unrooted(const struct graph *graph, uint32_t node)
{
    return graph->tree.nodes[node].parent == ROOT_NODE &&
           tree_label_of(&graph->tree, node)->key.entry == ENTRY_UNSEEN;
}

static void test_roots_are_kept_apart(void)
{
    struct graph graph;
    graph_init(&graph, shared_links(), 2);
    g_assert_false(is_unrooted(&graph, node_on(&graph, FRAME_ROOT, 0)));
    g_assert_true(is_unrooted(&graph, node_on(&graph, FRAME_HOLE, 0)));
    g_assert_true(is_unrooted(&graph, node_on(&graph, FRAME_CHOICE, 0)));
    g_assert_false(is_unrooted(&graph, node_on(&graph, FRAME_HOLE, 1))); /* its parent is */
    g_assert_true(is_unrooted(&graph, node_on(&graph, FRAME_ROOT, 2)));  /* past the limit */
    graph_clear(&graph);
}

static void test_freezing_keeps_them_apart(void)
{
    struct graph graph;
    graph_init(&graph, shared_links(), 8);
    counts_of(&graph.counts, node_on(&graph, FRAME_ROOT, 0))->calls = 1;
    counts_of(&graph.counts, node_on(&graph, FRAME_HOLE, 0))->calls = 2;
    struct frozen *frozen = frozen_new(&graph);
    g_free(frozen_add_to(frozen, &graph));
    g_assert_cmpuint(graph.tree.end, ==, ROOT_NODE + 3);
    for (uint32_t node = ROOT_NODE + 1; node < graph.tree.end; node++)
        g_assert_cmpuint(counts_read(&graph.counts, node).calls, ==, 1 + is_unrooted(&graph, node));
    frozen_free(frozen);
    graph_clear(&graph);
}

static void test_nodes_are_found_again_as_their_table_grows(void)
{
    struct graph graph;
    graph_init(&graph, shared_links(), 8);
    uint32_t parents[] = {node_on(&graph, FRAME_ROOT, 0), node_on(&graph, FRAME_HOLE, 0)};
    uint32_t first = graph.tree.end;
    for (uint64_t round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < 4000; i++) {
            struct label_key key = {.site = i / 2};
            struct child child = {parents[i % 2], NO_CODE,
                                  label_summarize(labels_intern(graph.tree.labels, &key))};
            g_assert_cmpuint(tree_find_or_add(&graph.tree, child, NO_CONTEXT), ==, first + i);
        }
    }
    graph_clear(&graph);
}

/* An exception that strikes at the target of an indirect branch makes such a link. */
static const struct link *link_to_offset(struct graph *graph, uint64_t offset)
{
    return links_to_place(graph->links, flow_word_of_block(block_at('a', 0, JUMPS), true),
                          &tree_intern_code(&graph->tree, &program_code)->linked,
                          &(struct place){.dso = &program, .offset = offset});
}

static void test_links_from_one_branch_spread_over_their_table(void)
{
    struct graph graph;
    graph_init(&graph, shared_links(), 8);
    g_autoptr(GHashTable) slots = g_hash_table_new(NULL, NULL);
    for (uint64_t offset = 0; offset < 1000; offset++) {
        uint64_t hash = links_hash(link_to_offset(&graph, offset));
        g_hash_table_add(slots, GSIZE_TO_POINTER(shared_set_first_slot(hash)));
    }
    g_assert_cmpuint(g_hash_table_size(slots), >, 900);
    graph_clear(&graph);
    assert_budget_is_returned();
}

static void test_refused_links_take_no_memory(void)
{
    struct graph graph;
    graph_init(&graph, shared_links(), 8);
    link_to_offset(&graph, 0);
    uint64_t used = budget.used[RESOURCE_PROFILE_BYTES];
    budget.limits[RESOURCE_PROFILE_BYTES] = used;
    for (uint64_t offset = 1; offset < 1000; offset++)
        g_assert_null(link_to_offset(&graph, offset));
    g_assert_cmpuint(budget.used[RESOURCE_PROFILE_BYTES], ==, used);
    budget.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX;
    graph_clear(&graph);
}

struct model_counts {
    char *path;
    int calls;
    int instructions;
};

/* The model keeps a context's path as text, and its counts in a list by that text. */
static struct model_counts *model_counts_of(GArray *model, const GString *path)
{
    guint i = 0;
    while (i < model->len &&
           strcmp(g_array_index(model, struct model_counts, i).path, path->str) != 0)
        i++;
    if (i == model->len)
        g_array_append_vals(model, &(struct model_counts){.path = g_strdup(path->str)}, 1);
    return &g_array_index(model, struct model_counts, i);
}

static void clear_counts(void *counts)
{
    g_free(((struct model_counts *)counts)->path);
}

static char *describe_model(const GArray *model, int times)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < model->len; i++) {
        const struct model_counts *counts = &g_array_index(model, struct model_counts, i);
        g_string_append_printf(text, "%s%s=%d/%d", i > 0 ? " " : "", counts->path,
                               times * counts->calls, times * counts->instructions);
    }
    return g_string_free(text, false);
}

static GArray *run_randomly(struct runner *runner, GRand *random)
{
    enum {
        MAX_CALLS = 5
    };
    GArray *model = g_array_new(false, false, sizeof(struct model_counts));
    g_array_set_clear_func(model, clear_counts);
    g_autoptr(GString) path = g_string_new("a");
    struct place callers[MAX_CALLS];
    size_t depth = 0;
    model_counts_of(model, path)->calls = 1;
    for (int step = 0; step < 400; step++) {
        model_counts_of(model, path)->instructions += SLOT_INSTRUCTIONS;
        if (depth == MAX_CALLS || (depth > 0 && g_rand_boolean(random))) {
            run_slot(runner, SLOTS - 1, RETURNS, callers[--depth]);
            g_string_truncate(path, path->len - 2);
            continue;
        }
        int slot = g_rand_int_range(random, 0, 2);
        char callee = (char)g_rand_int_range(random, 'a', 'e');
        callers[depth++] = place_at(path->str[path->len - 1], slot + 1);
        run_slot(runner, slot, CALLS, place_at(callee, 0));
        bool is_recursive = strchr(path->str, callee);
        g_string_append_printf(path, "%c%c", is_recursive ? '.' : '0' + slot, callee);
        model_counts_of(model, path)->calls++;
    }
    return model;
}

/* Frees both. */
static void assert_same_copies(struct thread_profile *a, struct thread_profile *b)
{
    g_assert_cmpuint(link_log_length(&a->links), >, 0);
    g_assert_cmpuint(link_log_length(&a->links), ==, link_log_length(&b->links));
    for (size_t i = 0; i < link_log_length(&a->links); i++) {
        struct link_count left = link_log_at(&a->links, i);
        struct link_count right = link_log_at(&b->links, i);
        g_assert_cmpmem(&left, sizeof left, &right, sizeof right);
    }
    g_autofree char *of_graph = describe(a);
    g_autofree char *of_frozen = describe(b);
    g_assert_cmpstr(of_graph, ==, of_frozen);
}

static void test_random_programs(void)
{
    for (guint32 seed = 0; seed < 50; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct runner runner;
        runner_init(&runner, 64);
        g_autoptr(GArray) model = run_randomly(&runner, random);
        g_autofree char *once = describe_model(model, 1);
        assert_graph(&runner.graph, once);

        struct profile_source source = {&runner.graph, NULL};
        struct thread_profile *before = thread_profile_new(source, NULL, true);
        struct frozen *frozen = frozen_new(&runner.graph);
        source.frozen = frozen;
        assert_same_copies(before, thread_profile_new(source, NULL, true));
        struct graph sum;
        graph_init(&sum, shared_links(), 64);
        g_free(frozen_add_to(frozen, &sum));
        assert_graph(&sum, once);
        g_free(frozen_add_to(frozen, &sum));
        g_autofree char *twice = describe_model(model, 2);
        assert_graph(&sum, twice);

        frozen_free(frozen);
        graph_clear(&sum);
        runner_clear(&runner);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    program_init();
    g_test_add_func("/graph/sites", test_call_sites_tell_contexts_apart);
    g_test_add_func("/graph/recursion", test_recursive_calls_share_a_context);
    g_test_add_func("/graph/jump", test_function_that_jumps_stays_in_the_path);
    g_test_add_func("/graph/jump-loop", test_jumps_that_loop_hang_from_their_call);
    g_test_add_func("/graph/loss", test_counting_goes_on_under_a_new_root_after_a_loss);
    g_test_add_func("/graph/limits", test_limits_cost_contexts_but_no_counts);
    g_test_add_func("/graph/roots", test_roots_are_kept_apart);
    g_test_add_func("/graph/frozen-roots", test_freezing_keeps_them_apart);
    g_test_add_func("/graph/tables", test_nodes_are_found_again_as_their_table_grows);
    g_test_add_func("/graph/link-slots", test_links_from_one_branch_spread_over_their_table);
    g_test_add_func("/graph/refused-links", test_refused_links_take_no_memory);
    g_test_add_func("/graph/random", test_random_programs);
    return g_test_run();
}
