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
    struct node *node;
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
    graph_init(&runner->graph, &budget, max_depth);
    struct place entry = place_at('a', 0);
    runner_arrive(runner, OUTCOME_CALLED, NULL, &entry);
}

static void runner_clear(struct runner *runner)
{
    graph_clear(&runner->graph);
    stack_clear(&runner->stack);
    assert_budget_is_returned();
}

/* Executes a slot of the running function, and takes its branch. */
static void run_slot(struct runner *runner, int slot, enum ending ending, struct place target)
{
    char function = function_at(runner->node->function->offset);
    struct transfer transfer = transfer_of(function, slot, ending, target);
    graph_cell(&runner->graph, runner->node, flow_word_of(transfer.block, 0))->counts[1]++;
    enum outcome outcome = stack_branch(&runner->stack, &transfer, stack_classify(&transfer));
    runner_arrive(runner, outcome, &transfer.from, &target);
}

static void call_and_return(struct runner *runner, int slot, char callee)
{
    char caller = function_at(runner->node->function->offset);
    run_slot(runner, slot, CALLS, place_at(callee, 0));
    run_slot(runner, 0, RETURNS, place_at(caller, slot + 1));
}

/*
 * In "a2b", a has called b from slot 2. A dot is a site that is not kept. A path that begins with
 * "?" has unknown callers.
 */
static void append_path(GString *text, const struct thread_profile *profile, uint32_t index)
{
    const struct counted_node *node = &profile->nodes[index];
    if (node->parent == 0) {
        g_string_append(text, node->is_unrooted ? "?" : "");
    } else {
        append_path(text, profile, node->parent);
        g_string_append_c(text, node->site == NO_OFFSET ? '.' : (char)('0' + slot_at(node->site)));
    }
    g_string_append_c(text, function_at(node->function->offset));
}

/* Each context as PATH=CALLS/INSTRUCTIONS, in the order that they were made. Frees the profile. */
static char *describe(struct thread_profile *profile)
{
    GString *text = g_string_new(NULL);
    for (uint32_t i = 1; i < profile->node_count; i++) {
        append_path(g_string_append(text, i > 1 ? " " : ""), profile, i);
        g_string_append_printf(text, "=%d/%d", (int)profile->nodes[i].calls,
                               (int)profile->nodes[i].instructions);
    }
    thread_profile_free(profile);
    return g_string_free(text, false);
}

#define assert_graph(graph, expected)                                                              \
    do {                                                                                           \
        g_autofree char *described =                                                               \
            describe(graph_copy_profile(graph, NULL, (struct profile_parts){0}));                  \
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
    budget.limits[RESOURCE_PROFILE_BYTES] = 1;
    call_and_return(&runner, 1, 'c');
    call_and_return(&runner, 0, 'b'); /* this context is there already */
    budget.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX;
    assert_graph(&runner.graph, "a=1/6 a0b=2/6 ?c=2/4");
    g_assert_cmpuint(runner.graph.refusals, ==, 2);
    runner_clear(&runner);
}

/* The node of one and the same code, with this many calls on top of the base. */
static struct node *node_on(struct graph *graph, enum frame_kind base, unsigned calls)
{
    static const struct place place = {.ip = 0x1000};
    struct stack stack;
    stack_init(&stack, &budget, 64);
    frames_restart(&stack, base);
    for (unsigned i = 0; i < calls; i++)
        frames_push(&stack, (struct stack_frame){.resume = place});
    struct node *node = paths_follow(graph, &stack, &(struct arrival){.target = &place}).node;
    stack_clear(&stack);
    return node;
}

static void test_roots_are_kept_apart(void)
{
    struct graph graph;
    graph_init(&graph, &budget, 2);
    g_assert_false(node_is_unrooted(node_on(&graph, FRAME_ROOT, 0)));
    g_assert_true(node_is_unrooted(node_on(&graph, FRAME_HOLE, 0)));
    g_assert_true(node_is_unrooted(node_on(&graph, FRAME_CHOICE, 0)));
    g_assert_false(node_is_unrooted(node_on(&graph, FRAME_HOLE, 1))); /* its parent is */
    g_assert_true(node_is_unrooted(node_on(&graph, FRAME_ROOT, 2)));  /* past the limit */
    graph_clear(&graph);
}

static void test_freezing_keeps_them_apart(void)
{
    struct graph graph;
    graph_init(&graph, &budget, 8);
    node_on(&graph, FRAME_ROOT, 0)->calls = 1;
    node_on(&graph, FRAME_HOLE, 0)->calls = 2;
    struct frozen *frozen = frozen_new(&graph);
    graph_clear(&graph);
    graph_init(&graph, &budget, 8);
    frozen_add_to(frozen, &graph, false);
    g_assert_cmpuint(node_on(&graph, FRAME_ROOT, 0)->calls, ==, 1);
    g_assert_cmpuint(node_on(&graph, FRAME_HOLE, 0)->calls, ==, 2);
    frozen_free(frozen);
    graph_clear(&graph);
}

static void test_cells_are_found_again_as_their_tables_grow(void)
{
    struct graph graph;
    graph_init(&graph, &budget, 8);
    struct node *nodes[] = {node_on(&graph, FRAME_ROOT, 0), node_on(&graph, FRAME_HOLE, 0)};
    for (uint64_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < G_N_ELEMENTS(nodes); i++) {
            for (flow_word word = 8; word <= 8 * 2000; word += 8)
                g_assert_cmpuint(graph_cell(&graph, nodes[i], word)->counts[0]++, ==, round);
        }
    }
    g_assert_cmpuint(graph.cells.count, ==, 4000);
    graph_clear(&graph);
}

struct model_counts {
    char *path;
    int calls;
    int instructions;
};

/* The model keeps a context's path as text, and its counts in a list by that text. */
static struct model_counts *counts_of(GArray *model, const GString *path)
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
    counts_of(model, path)->calls = 1;
    for (int step = 0; step < 400; step++) {
        counts_of(model, path)->instructions += SLOT_INSTRUCTIONS;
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
        counts_of(model, path)->calls++;
    }
    return model;
}

static void assert_same_copies(const struct graph *graph, const struct frozen *frozen)
{
    struct profile_parts parts = {.blocks = true};
    struct thread_profile *a = graph_copy_profile(graph, NULL, parts);
    struct thread_profile *b = frozen_copy_profile(frozen, parts);
    g_assert_cmpuint(a->block_count, ==, b->block_count);
    for (uint32_t i = 0; i < a->block_count; i++) {
        g_assert_true(a->blocks[i].block == b->blocks[i].block &&
                      a->blocks[i].node == b->blocks[i].node);
        g_assert_cmpuint(a->blocks[i].count, ==, b->blocks[i].count);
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

        struct frozen *frozen = frozen_new(&runner.graph);
        assert_same_copies(&runner.graph, frozen);
        struct graph sum;
        graph_init(&sum, &budget, 64);
        frozen_add_to(frozen, &sum, true);
        assert_graph(&sum, once);
        frozen_add_to(frozen, &sum, true);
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
    g_test_add_func("/graph/tables", test_cells_are_found_again_as_their_tables_grow);
    g_test_add_func("/graph/random", test_random_programs);
    return g_test_run();
}
