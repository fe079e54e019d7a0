#include "client/live/interval.h"

#include "client/base/member.h"
#include "client/live/poll_result.h"
#include "client/profile/merger.h"
#include "client/profile/rebalance.h"
#include "proto/wire.h"

/* A copy whose trees can be changed. */
static json_t *copy_profile(json_t *profile)
{
    json_t *trees = json_array();
    const json_t *originals = json_object_get(profile, "threads");
    for (size_t i = 0; i < json_array_size(originals); i++)
        json_array_append_new(trees, json_copy(json_array_get(originals, i)));
    json_t *copy = json_copy(profile) ?: json_object();
    json_object_set_new(copy, "threads", trees);
    return copy;
}

static char *names_of(const json_t *tree)
{
    const char *service = member_text(tree, "service", "");
    return g_strdup_printf("%zu:%s:%s", strlen(service), service, member_text(tree, "comm", ""));
}

static char *ids_of(const json_t *tree)
{
    return g_strdup_printf("%lld/%lld", member_number(tree, "pid"), member_number(tree, "tid"));
}

static bool is_merged(const json_t *tree)
{
    return !json_is_integer(json_object_get(tree, "tid")) &&
           !json_is_integer(json_object_get(tree, "cpu"));
}

/*
 * All of a thread's counts go by its latest names; its IDs may have been another's too. One that
 * has vanished was merged or, if no merged thread passes the filter, is simply no longer asked for.
 */
static void follow_threads(json_t *earlier_trees, const json_t *later_trees)
{
    g_autoptr(GHashTable) later = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool has_merged = false;
    for (size_t i = 0; i < json_array_size(later_trees); i++) {
        json_t *tree = json_array_get(later_trees, i);
        has_merged |= is_merged(tree);
        g_autofree char *ids = ids_of(tree);
        g_autofree char *names = names_of(tree);
        g_hash_table_insert(later, g_strconcat(ids, " ", names, NULL), tree);
        if (!g_hash_table_contains(later, ids))
            g_hash_table_insert(later, g_steal_pointer(&ids), tree);
    }
    for (size_t i = json_array_size(earlier_trees); i-- > 0;) {
        json_t *tree = json_array_get(earlier_trees, i);
        g_autofree char *ids = ids_of(tree);
        g_autofree char *names = names_of(tree);
        g_autofree char *both = g_strconcat(ids, " ", names, NULL);
        const json_t *renamed = g_hash_table_lookup(later, ids);
        if (member_number(tree, "tid") <= 0 || g_hash_table_contains(later, both))
            continue;
        if (!renamed && !has_merged)
            json_array_remove(earlier_trees, i);
        else if (!renamed)
            json_object_del(tree, "tid");
        else
            json_object_update_new(tree,
                                   json_pack("{sO? sO?}", "comm", json_object_get(renamed, "comm"),
                                             "service", json_object_get(renamed, "service")));
    }
}

static int compare_names(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    return strcmp(one, other);
}

/* Gives trees of the same names the same IDs, so that a builder sums them. The merged stay apart.
 */
static void group_by_names(const json_t *trees)
{
    g_autoptr(GTree) groups = g_tree_new_full(compare_names, NULL, g_free, NULL);
    for (size_t i = 0; i < json_array_size(trees); i++)
        g_tree_insert(groups, names_of(json_array_get(trees, i)), NULL);
    g_autoptr(json_t) numbers = json_object();
    for (GTreeNode *node = g_tree_node_first(groups); node; node = g_tree_node_next(node))
        json_object_set_new(numbers, g_tree_node_key(node),
                            json_integer((json_int_t)json_object_size(numbers)));
    for (size_t i = 0; i < json_array_size(trees); i++) {
        g_autofree char *names = names_of(json_array_get(trees, i));
        int tid = is_merged(json_array_get(trees, i)) ? REBALANCE_MERGED_TID : 0;
        json_object_update_new(
            json_array_get(trees, i),
            json_pack("{sO si sn}", "pid", json_object_get(numbers, names), "tid", tid, "cpu"));
    }
}

/* Detail that one profile lacks cannot be subtracted. */
static void keep_shared_columns(const json_t *trees)
{
    static const char *const optional[] = {"sites", "block_nodes"};
    for (size_t column = 0; column < G_N_ELEMENTS(optional); column++) {
        bool is_shared = true;
        for (size_t i = 0; i < json_array_size(trees); i++)
            is_shared &= json_object_get(json_array_get(trees, i), optional[column]) != NULL;
        for (size_t i = 0; !is_shared && i < json_array_size(trees); i++)
            json_object_del(json_array_get(trees, i), optional[column]);
    }
}

static char *place_of(const json_t *profile, const json_t *location)
{
    const json_t *index = json_object_get(location, "image");
    const json_t *image =
        json_is_integer(index)
            ? json_array_get(json_object_get(profile, "images"), (size_t)json_integer_value(index))
            : NULL;
    return g_strjoin(" ", member_text(location, "address", ""), member_text(location, "start", ""),
                     member_text(image, "build_id", ""), member_text(image, "path", ""), NULL);
}

/* For profiles whose code was named in different ways. The later has all the places that count. */
static void adopt_names(json_t *earlier, const json_t *later)
{
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const json_t *locations = json_object_get(later, "locations");
    for (size_t i = 0; i < json_array_size(locations); i++)
        g_hash_table_insert(places, place_of(later, json_array_get(locations, i)),
                            json_array_get(locations, i));
    json_t *renamed = json_array();
    locations = json_object_get(earlier, "locations");
    for (size_t i = 0; i < json_array_size(locations); i++) {
        g_autofree char *place = place_of(earlier, json_array_get(locations, i));
        json_array_append_new(renamed,
                              json_incref(g_hash_table_lookup(places, place)) ?: json_object());
    }
    json_object_set_new(earlier, "locations", renamed);
    json_object_set(earlier, "images", json_object_get(later, "images"));
    json_object_set_new(earlier, "names",
                        json_incref(json_object_get(later, "names")) ?: json_array());
}

static bool add_difference(struct profile_merger *merger, const json_t *earlier,
                           const json_t *later, GError **error)
{
    g_autoptr(json_t) before = copy_profile(json_object_get(earlier, "profile"));
    g_autoptr(json_t) after = copy_profile(json_object_get(later, "profile"));
    follow_threads(json_object_get(before, "threads"), json_object_get(after, "threads"));
    g_autoptr(json_t) trees = json_copy(json_object_get(before, "threads"));
    json_array_extend(trees, json_object_get(after, "threads"));
    group_by_names(trees);
    keep_shared_columns(trees);
    const json_t *old_naming = json_object_get(earlier, "naming") ?: json_null();
    if (earlier && !json_equal(old_naming, json_object_get(later, "naming") ?: json_null()))
        adopt_names(before, after);
    return profile_merger_add(merger, after, error) &&
           profile_merger_subtract(merger, before, error);
}

static bool is_listed(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (g_strcmp0(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    }
    return false;
}

static void keep_threads_named(struct profile *profile, const json_t *names)
{
    g_autofree int32_t *places = g_new0(int32_t, profile->node_count + 1);
    int32_t nodes = 0;
    bool is_kept = false;
    profile->instructions = 0;
    for (int32_t i = 0, thread = -1; i < profile->node_count; i++) {
        struct profile_node node = profile->nodes[i];
        if (node.thread != thread)
            is_kept = is_listed(names, profile->threads[node.thread].comm);
        thread = node.thread;
        places[i] = is_kept ? nodes++ : -1;
        if (!is_kept)
            continue;
        node.parent = node.parent < 0 ? -1 : places[node.parent];
        profile->nodes[places[i]] = node;
        profile->instructions += node.instructions;
    }
    profile->node_count = nodes;
    int32_t blocks = 0;
    for (int32_t i = 0; i < profile->block_count; i++) {
        struct profile_block block = profile->blocks[i];
        block.node = places[block.node];
        if (block.node >= 0)
            profile->blocks[blocks++] = block;
    }
    profile->block_count = blocks;
}

struct profile *interval_between(const json_t *earlier, const json_t *later, GError **error)
{
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    for (size_t i = 0; i < json_array_size(later); i++) {
        const json_t *after = json_array_get(later, i);
        const json_t *before = poll_result_find(earlier, json_object_get(after, "status"));
        if (json_object_get(before, "profile") != json_object_get(after, "profile") &&
            !add_difference(merger, before, after, error))
            return NULL;
    }
    struct profile *profile = profile_merger_finish(g_steal_pointer(&merger));
    rebalance(profile);
    const json_t *names = json_object_get(json_array_get(later, 0), "comms");
    if (names)
        keep_threads_named(profile, names);
    return profile;
}
