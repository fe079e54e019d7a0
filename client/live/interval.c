#include "client/live/interval.h"

#include <inttypes.h>

#include "client/profile/merger.h"
#include "client/profile/rebalance.h"

static char *names_of(const struct raw_tree *tree)
{
    const char *service = tree->service ?: "";
    return g_strdup_printf("%zu:%s:%s", strlen(service), service, tree->comm ?: "");
}

static char *ids_of(const struct raw_tree *tree)
{
    return g_strdup_printf("%" PRId64 "/%" PRId64, MAX(tree->pid, 0), MAX(tree->tid, 0));
}

/* Whether it is the daemon's sum of exited threads of one name. */
static bool is_merged(const struct raw_tree *tree)
{
    return tree->tid < 0 && tree->cpu < 0;
}

/*
 * Relabels each earlier tree to match its thread's later one, so that the two cancel out. A renamed
 * thread gets its new comm and service. A thread that has vanished was merged with other exited
 * threads. If there is no merged tree, it no longer passes the filter, and its tree is left out.
 */
static void follow_threads(struct raw_profile *earlier, const struct raw_profile *later)
{
    g_autoptr(GHashTable) current = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool has_merged = false;
    for (size_t i = 0; i < later->tree_count; i++) {
        struct raw_tree *tree = &later->trees[i];
        has_merged |= is_merged(tree);
        g_autofree char *ids = ids_of(tree);
        g_autofree char *names = names_of(tree);
        g_hash_table_insert(current, g_strconcat(ids, " ", names, NULL), tree);
        if (!g_hash_table_contains(current, ids))
            g_hash_table_insert(current, g_steal_pointer(&ids), tree);
    }
    size_t kept = 0;
    for (size_t i = 0; i < earlier->tree_count; i++) {
        struct raw_tree tree = earlier->trees[i];
        g_autofree char *ids = ids_of(&tree);
        g_autofree char *names = names_of(&tree);
        g_autofree char *both = g_strconcat(ids, " ", names, NULL);
        const struct raw_tree *renamed = g_hash_table_lookup(current, ids);
        bool has_changed = tree.tid > 0 && !g_hash_table_contains(current, both);
        if (has_changed && renamed) {
            tree.comm = renamed->comm;
            tree.service = renamed->service;
        } else if (has_changed && has_merged) {
            tree.tid = -1;
        } else if (has_changed) {
            continue;
        }
        earlier->trees[kept++] = tree;
    }
    earlier->tree_count = kept;
}

static int compare_names(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    return strcmp(one, other);
}

/*
 * Gives the same IDs to trees with the same service and comm, so that they are summed. Merged trees
 * stay apart from the others.
 */
static void group_by_names(const GPtrArray *trees)
{
    g_autoptr(GTree) groups = g_tree_new_full(compare_names, NULL, g_free, g_free);
    for (guint i = 0; i < trees->len; i++)
        g_tree_insert(groups, names_of(trees->pdata[i]), g_new(int64_t, 1));
    int64_t number = 0;
    for (GTreeNode *node = g_tree_node_first(groups); node; node = g_tree_node_next(node))
        *(int64_t *)g_tree_node_value(node) = number++;
    for (guint i = 0; i < trees->len; i++) {
        struct raw_tree *tree = trees->pdata[i];
        g_autofree char *names = names_of(tree);
        tree->tid = is_merged(tree) ? REBALANCE_MERGED_TID : 0;
        tree->pid = *(const int64_t *)g_tree_lookup(groups, names);
        tree->cpu = -1;
    }
}

static bool all_have_column(const GPtrArray *trees, enum raw_column_name name)
{
    for (guint i = 0; i < trees->len; i++) {
        if (!((const struct raw_tree *)trees->pdata[i])->columns[name].values)
            return false;
    }
    return true;
}

static char *place_of(const struct raw_profile *profile, const struct raw_location *location)
{
    struct profile_image image = {0};
    if (location->image >= 0 && (uint64_t)location->image < profile->image_count)
        image = profile->images[location->image];
    return g_strdup_printf("%" PRIx64 " %" PRIx64 " %s %s", location->address, location->start,
                           image.build_id ?: "", image.path ?: "");
}

/*
 * For two profiles that were fetched with different naming. It gives the earlier one the locations
 * of the later, which has all that matter. Returns the new array, for the caller to free.
 */
static struct raw_location *adopt_names(struct raw_profile *earlier,
                                        const struct raw_profile *later)
{
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < later->location_count; i++)
        g_hash_table_insert(places, place_of(later, &later->locations[i]),
                            (void *)&later->locations[i]);
    struct raw_location *renamed = g_new(struct raw_location, earlier->location_count + 1);
    for (size_t i = 0; i < earlier->location_count; i++) {
        g_autofree char *place = place_of(earlier, &earlier->locations[i]);
        const struct raw_location *same = g_hash_table_lookup(places, place);
        renamed[i] = same ? *same : RAW_LOCATION_UNKNOWN;
    }
    earlier->locations = renamed;
    earlier->images = later->images;
    earlier->image_count = later->image_count;
    earlier->names = later->names;
    earlier->names_count = later->names_count;
    return renamed;
}

/* Replaces the trees of a borrowed profile with copies, which the caller may change and must free.
 */
static struct raw_tree *copy_trees(struct raw_profile *profile)
{
    return profile->trees = g_memdup2(profile->trees, profile->tree_count * sizeof *profile->trees);
}

/* `earlier` may be NULL. */
static bool add_difference(struct profile_merger *merger, const struct polled_capture *earlier,
                           const struct polled_capture *later, GError **error)
{
    struct raw_profile before = earlier ? *earlier->profile : (struct raw_profile){0};
    struct raw_profile after = *later->profile;
    g_autofree struct raw_tree *trees_before = copy_trees(&before);
    g_autofree struct raw_tree *trees_after = copy_trees(&after);
    follow_threads(&before, &after);

    g_autoptr(GPtrArray) trees = g_ptr_array_new();
    for (size_t i = 0; i < before.tree_count; i++)
        g_ptr_array_add(trees, &trees_before[i]);
    for (size_t i = 0; i < after.tree_count; i++)
        g_ptr_array_add(trees, &trees_after[i]);
    group_by_names(trees);

    /* Detail that one of the profiles lacks cannot be subtracted. */
    static const enum raw_column_name optional[] = {COLUMN_SITES, COLUMN_BLOCK_NODES};
    for (size_t i = 0; i < G_N_ELEMENTS(optional); i++) {
        if (all_have_column(trees, optional[i]))
            continue;
        raw_profile_drop_column(&before, optional[i]);
        raw_profile_drop_column(&after, optional[i]);
    }

    g_autofree struct raw_location *renamed = NULL;
    if (earlier && !json_equal(earlier->naming ?: json_null(), later->naming ?: json_null()))
        renamed = adopt_names(&before, &after);
    return profile_merger_add(merger, &after, error) &&
           profile_merger_subtract(merger, &before, error);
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

struct profile *interval_between(const struct poll_result *earlier, const struct poll_result *later,
                                 GError **error)
{
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    for (size_t i = 0; i < later->count; i++) {
        const struct polled_capture *after = later->captures[i];
        const struct polled_capture *before = poll_result_find(earlier, after->status);
        if (before != after && !add_difference(merger, before, after, error))
            return NULL;
    }
    struct profile *profile = profile_merger_finish(g_steal_pointer(&merger));
    rebalance(profile);
    const json_t *names = later->count > 0 ? later->captures[0]->comms : NULL;
    if (names)
        keep_threads_named(profile, names);
    return profile;
}
