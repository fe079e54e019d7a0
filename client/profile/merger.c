#include "client/profile/merger.h"

#include "client/profile/tree_merger.h"
#include "client/rpc/connection.h"

static bool refuse(GError **error)
{
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                "the daemon's profile refers to something that it does not hold");
    return false;
}

/* Empties the profile's trees, and gives it room for those of the mergers. */
static void make_room(struct profile *profile, const struct tree_merger *mergers, size_t count)
{
    size_t nodes = 1;
    size_t blocks = 1;
    size_t hidden = 1;
    for (size_t i = 0; i < count; i++) {
        nodes += row_table_count(&mergers[i].nodes);
        blocks += row_table_count(&mergers[i].blocks);
        hidden += row_table_count(&mergers[i].hidden);
    }
    profile->nodes = g_renew(struct profile_node, profile->nodes, nodes);
    profile->blocks = g_renew(struct profile_block, profile->blocks, blocks);
    profile->hidden = g_renew(struct profile_hidden, profile->hidden, hidden);
    profile->node_count = profile->block_count = profile->hidden_count = 0;
    profile->instructions = profile->nanoseconds = 0;
}

struct profile_merger {
    struct profile_tables tables;
    GArray *trees; /* of struct tree_merger, by row of the threads */
};

static void clear_tree(void *tree)
{
    tree_merger_clear(tree);
}

struct profile_merger *profile_merger_new(void)
{
    struct profile_merger *merger = g_new(struct profile_merger, 1);
    profile_tables_init(&merger->tables);
    merger->trees = g_array_new(false, false, sizeof(struct tree_merger));
    g_array_set_clear_func(merger->trees, clear_tree);
    return merger;
}

void profile_merger_free(struct profile_merger *merger)
{
    if (!merger)
        return;
    profile_tables_clear(&merger->tables);
    g_array_unref(merger->trees);
    g_free(merger);
}

static struct tree_merger *tree_of(const struct profile_merger *merger, int32_t thread)
{
    return &g_array_index(merger->trees, struct tree_merger, thread);
}

static bool add_profile(struct profile_merger *merger, const struct raw_profile *raw, int sign,
                        GError **error)
{
    g_auto(Renumbering) locations = {0};
    g_auto(Renumbering) threads = {0};
    bool is_valid = profile_tables_add(&merger->tables, raw, &locations, &threads);
    for (int32_t i = (int32_t)merger->trees->len; i < row_table_count(&merger->tables.threads);
         i++) {
        g_array_set_size(merger->trees, i + 1);
        tree_merger_init(tree_of(merger, i));
    }
    for (size_t i = 0; is_valid && i < raw->tree_count; i++)
        is_valid =
            tree_merger_add(tree_of(merger, threads.indices[i]), &raw->trees[i], &locations, sign);
    return is_valid || refuse(error);
}

bool profile_merger_add(struct profile_merger *merger, const struct raw_profile *raw,
                        GError **error)
{
    return add_profile(merger, raw, 1, error);
}

bool profile_merger_subtract(struct profile_merger *merger, const struct raw_profile *raw,
                             GError **error)
{
    return add_profile(merger, raw, -1, error);
}

struct profile *profile_merger_finish(struct profile_merger *merger)
{
    struct profile_tables *tables = &merger->tables;
    profile_tables_arrange(tables);
    make_room(tables->profile, (const void *)merger->trees->data, merger->trees->len);
    for (int32_t i = 0; i < tables->profile->thread_count; i++) {
        struct tree_merger *tree = tree_of(merger, tables->threads_in_order[i]);
        tree_merger_finish(tree, tables, i);
        tree_merger_clear(tree);
    }
    struct profile *profile = g_steal_pointer(&tables->profile);
    profile_merger_free(merger);
    return profile;
}

struct profile *profile_merge_all(const GPtrArray *raw_profiles, GError **error)
{
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    for (guint i = 0; i < raw_profiles->len; i++) {
        if (!profile_merger_add(merger, raw_profiles->pdata[i], error))
            return NULL;
    }
    return profile_merger_finish(g_steal_pointer(&merger));
}

/* A raw tree that has yet to be merged. */
struct waiting_tree {
    const struct raw_tree *tree;
    guint profile;
};

struct thread_walk {
    struct profile_tables tables;
    GArray *locations;  /* of struct renumbering, by raw profile */
    GPtrArray *waiting; /* by row of the threads: an array of struct waiting_tree */
};

static void clear_renumbering(void *renumbering)
{
    renumbering_clear(renumbering);
}

static void free_array(void *array)
{
    g_array_unref(array);
}

static bool list_trees(struct thread_walk *walk, const GPtrArray *raw_profiles)
{
    for (guint i = 0; i < raw_profiles->len; i++) {
        const struct raw_profile *raw = raw_profiles->pdata[i];
        g_auto(Renumbering) threads = {0};
        g_array_set_size(walk->locations, i + 1);
        if (!profile_tables_add(&walk->tables, raw,
                                &g_array_index(walk->locations, struct renumbering, i), &threads))
            return false;
        while ((int32_t)walk->waiting->len < row_table_count(&walk->tables.threads))
            g_ptr_array_add(walk->waiting, g_array_new(false, false, sizeof(struct waiting_tree)));
        for (size_t j = 0; j < raw->tree_count; j++)
            g_array_append_vals(walk->waiting->pdata[threads.indices[j]],
                                &(struct waiting_tree){&raw->trees[j], i}, 1);
    }
    return true;
}

struct thread_walk *thread_walk_new(const GPtrArray *raw_profiles, GError **error)
{
    g_autoptr(ThreadWalk) walk = g_new(struct thread_walk, 1);
    profile_tables_init(&walk->tables);
    walk->locations = g_array_new(false, true, sizeof(struct renumbering));
    g_array_set_clear_func(walk->locations, clear_renumbering);
    walk->waiting = g_ptr_array_new_with_free_func(free_array);
    if (!list_trees(walk, raw_profiles)) {
        refuse(error);
        return NULL;
    }
    profile_tables_arrange(&walk->tables);
    return g_steal_pointer(&walk);
}

void thread_walk_free(struct thread_walk *walk)
{
    profile_tables_clear(&walk->tables);
    g_array_unref(walk->locations);
    g_ptr_array_unref(walk->waiting);
    g_free(walk);
}

const struct profile *thread_walk_profile(const struct thread_walk *walk)
{
    return walk->tables.profile;
}

bool thread_walk_load(struct thread_walk *walk, int32_t thread, GError **error)
{
    const GArray *waiting = walk->waiting->pdata[walk->tables.threads_in_order[thread]];
    struct tree_merger merger;
    tree_merger_init(&merger);
    bool is_valid = true;
    for (guint i = 0; is_valid && i < waiting->len; i++) {
        struct waiting_tree next = g_array_index(waiting, struct waiting_tree, i);
        is_valid =
            tree_merger_add(&merger, next.tree,
                            &g_array_index(walk->locations, struct renumbering, next.profile), 1);
    }
    make_room(walk->tables.profile, &merger, 1);
    tree_merger_finish(&merger, &walk->tables, thread);
    tree_merger_clear(&merger);
    return is_valid || refuse(error);
}
