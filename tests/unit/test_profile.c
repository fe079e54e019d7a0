#include "client/profile/function_tree.h"
#include "client/profile/merger.h"
#include "proto/wire.h"

/* The locations are those of the functions a, b and c, in the order that `names` gives. */
static struct raw_profile *profile_of(const char *names, const char *threads)
{
    json_t *locations = json_array();
    for (const char *name = names; *name; name++)
        json_array_append_new(locations,
                              json_pack("{s:i, s:s#, s:o, s:o}", "image", 0, "sym", name, 1,
                                        "address", wire_hex(*name), "start", wire_hex(*name)));
    g_autofree char *text = g_strdelimit(g_strdup(threads), "'", '"');
    g_autoptr(json_t) profile =
        json_pack("{s:s, s:i, s:[{s:s}], s:o, s:o}", "capture", "one", "id", 1, "images", "path",
                  "/app", "locations", locations, "threads", json_loads(text, 0, NULL));
    g_assert_nonnull(profile);
    g_autoptr(GString) json = g_string_new(NULL);
    wire_append(json, profile);
    struct raw_profile *raw = raw_profile_new((struct json_span){json->str, json->len});
    g_assert_nonnull(raw);
    return raw;
}

static void assert_tree(struct profile_merger *merger, unsigned flags, const char *expected)
{
    g_autoptr(Profile) profile = profile_merger_finish(merger);
    g_autoptr(FunctionTree) tree = function_tree_new(profile, flags);
    g_autoptr(GString) text = g_string_new(NULL);
    for (int32_t i = 0; i < tree->node_count; i++) {
        const struct tree_node *node = &tree->nodes[i];
        g_string_append_printf(text, "%.*s%s=%d/%d ", node->depth, "......",
                               tree->functions[node->function].name, (int)node->self,
                               (int)node->total);
    }
    g_assert_cmpstr(g_strchomp(text->str), ==, expected);
}

static const char earlier[] =
    "[{'tid': 7, 'pid': 7, 'comm': 'old', 'parents': [-1, 0], 'functions': [0, 1],"
    "  'sites': [-1, -1], 'calls': [0, 1], 'instructions': [10, 20]}]";

static void test_difference(void)
{
    g_autoptr(RawProfile) before = profile_of("ab", earlier);
    g_autoptr(RawProfile) after = profile_of(
        "cba", "[{'tid': 7, 'pid': 7, 'comm': 'new', 'parents': [-1, 0, 0], 'functions': [2, 0, 1],"
               "  'sites': [-1, -1, -1], 'calls': [0, 1, 1], 'instructions': [10, 5, 20]}]");
    struct profile_merger *merger = profile_merger_new();
    g_assert_true(profile_merger_add(merger, after, NULL));
    g_assert_true(profile_merger_subtract(merger, before, NULL));
    assert_tree(merger, TREE_BY_COMM, "new=0/5 .a=0/5 ..c=5/5");
}

static void test_reused_thread_id(void)
{
    g_autoptr(RawProfile) profile = profile_of(
        "a", "[{'tid': 7, 'comm': 'x', 'parents': [-1], 'functions': [0], 'instructions': [1]},"
             " {'tid': 7, 'comm': 'y', 'parents': [-1], 'functions': [0], 'instructions': [2]}]");
    struct profile_merger *merger = profile_merger_new();
    g_assert_true(profile_merger_add(merger, profile, NULL));
    assert_tree(merger, TREE_BY_COMM | TREE_HOTTEST_FIRST, "y=0/2 .a=2/2 x=0/1 .a=1/1");
}

static void test_bad_indices(void)
{
    static const char *const trees[] = {
        "[{'parents': [0], 'functions': [0]}]",
        "[{'parents': [-2], 'functions': [0]}]",
        "[{'parents': [-1], 'functions': [1]}]",
        "[{'parents': [-1], 'functions': [0], 'sites': [1]}]",
        "[{'parents': [-1], 'functions': [0], 'block_nodes': [-1], 'block_locations': [0]}]",
        "[{'parents': [-1], 'functions': [0], 'hidden_parents': [1]}]",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(trees); i++) {
        g_autoptr(RawProfile) profile = profile_of("a", trees[i]);
        g_autoptr(ProfileMerger) merger = profile_merger_new();
        g_autoptr(GError) error = NULL;
        g_assert_false(profile_merger_add(merger, profile, &error));
        g_assert_nonnull(error);
    }
}

/* The forwarder's state has columns as strings. */
static void test_columns(void)
{
    g_autoptr(RawProfile) profile =
        profile_of("a", "[{'comm': '[1]', 'parents': [-1, 9007199254740993], 'calls': '-1, 0 "
                        ",9007199254740993', 'sites': []}]");
    const struct raw_tree *tree = &profile->trees[0];
    g_assert_cmpstr(tree->comm, ==, "[1]");
    g_assert_cmpint(raw_column_at(tree->columns[COLUMN_PARENTS], 1, 7), ==, 9007199254740993);
    static const int64_t expected[] = {-1, 0, 9007199254740993, 7};
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++)
        g_assert_cmpint(raw_column_at(tree->columns[COLUMN_CALLS], i, 7), ==, expected[i]);
    g_assert_nonnull(tree->columns[COLUMN_SITES].values);
    g_assert_cmpuint(tree->columns[COLUMN_SITES].count, ==, 0);
    g_assert_null(tree->columns[COLUMN_BLOCK_NODES].values);
}

static void test_malformed(void)
{
    static const char *const texts[] = {
        "{'threads':[{'parents':[1.5]}]}",
        "{'threads':[{'parents':{1}}]}",
        "{'threads':[{'comm':'\xff'}]}",
        "{'images':[{'segments':[{},]}]}",
        "{'threads':[",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *text = g_strdelimit(g_strdup(texts[i]), "'", '"');
        g_assert_null(raw_profile_new((struct json_span){text, strlen(text)}));
    }
}

static void test_refusals(void)
{
    g_autofree char *cause = g_strnfill(1 << 20, 'x');
    g_autofree char *refusal = g_strdup_printf(
        "{\"parameters\":{\"message\":\"%s\"},\"error\":\"org.auxtrace.LimitExceeded\"}", cause);
    const struct {
        const char *message;
        enum connection_error code;
    } cases[] = {
        {refusal, CONNECTION_ERROR_LIMIT},
        {"SSH-2.0", CONNECTION_ERROR_PROTOCOL},
        {"{\"parameters\":{\"profiles\":[{}", CONNECTION_ERROR_PROTOCOL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct reply reply = {.message = cases[i].message, .length = strlen(cases[i].message)};
        g_autoptr(GError) error = NULL;
        g_assert_null(raw_profiles_from_reply(&reply, &error));
        g_assert_error(error, CONNECTION_ERROR, (int)cases[i].code);
    }
}

static void test_time_is_shared_exactly(void)
{
    struct profile_node node = {.instructions = 3, .nanoseconds = 10};
    static const int64_t expected[] = {0, 3, 6, 10, 10};
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++)
        g_assert_cmpint(profile_time_until(&node, (int64_t)i), ==, expected[i]);
    node = (struct profile_node){.instructions = INT64_C(1) << 50, .nanoseconds = INT64_C(1) << 52};
    g_assert_cmpint(profile_time_until(&node, INT64_C(1) << 49), ==, INT64_C(1) << 51);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/profile/difference", test_difference);
    g_test_add_func("/profile/reused-thread-id", test_reused_thread_id);
    g_test_add_func("/profile/bad-indices", test_bad_indices);
    g_test_add_func("/profile/columns", test_columns);
    g_test_add_func("/profile/malformed", test_malformed);
    g_test_add_func("/profile/refusals", test_refusals);
    g_test_add_func("/profile/time", test_time_is_shared_exactly);
    return g_test_run();
}
