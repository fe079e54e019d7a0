#include "daemon/replay/graph/edge_sums.h"

struct edge_sums {
    GHashTable *set;
};

static guint hash_edge(const void *pointer)
{
    const struct edge *edge = pointer;
    return (guint)((edge->first * 31 + edge->last) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_edges(const void *left, const void *right)
{
    const struct edge *a = left;
    const struct edge *b = right;
    if (a->dso != b->dso) {
        int order = g_strcmp0(a->dso->path.text, b->dso->path.text);
        order = order ? order : g_strcmp0(a->dso->build_id, b->dso->build_id);
        return order ? order : compare_numbers((uintptr_t)a->dso, (uintptr_t)b->dso);
    }
    if (a->first != b->first)
        return compare_numbers(a->first, b->first);
    return a->last != b->last ? compare_numbers(a->last, b->last)
                              : compare_numbers(a->kind, b->kind);
}

static gboolean edges_equal(const void *left, const void *right)
{
    return compare_edges(left, right) == 0;
}

struct edge_sums *edge_sums_new(void)
{
    struct edge_sums *sums = g_new(struct edge_sums, 1);
    sums->set = g_hash_table_new_full(hash_edge, edges_equal, g_free, NULL);
    return sums;
}

void edge_sums_free(struct edge_sums *sums)
{
    if (sums)
        g_hash_table_unref(sums->set);
    g_free(sums);
}

static struct edge *find_edge(struct edge_sums *sums, struct edge like)
{
    struct edge *edge = g_hash_table_lookup(sums->set, &like);
    if (!edge)
        g_hash_table_add(sums->set, edge = g_memdup2(&like, sizeof like));
    return edge;
}

static struct edge *find_branch(struct edge_sums *sums, const struct counted_node *node,
                                const struct block *block, uint64_t target)
{
    return find_edge(sums, (struct edge){node->dso, block_last_offset(block), target, EDGE_BRANCH,
                                         node->privileged, .branch_kind = block->kind});
}

static uint64_t direct_target(const struct block *block)
{
    return block->offset + (uint64_t)(int64_t)block->target;
}

static void add_block(struct edge_sums *sums, const struct counted_node *node,
                      const struct counted_block *counted)
{
    const struct block *block = counted->block;
    struct edge *range =
        find_edge(sums, (struct edge){node->dso, block->offset, block_last_offset(block),
                                      block->kind == BLOCK_PLAIN ? EDGE_CUT_RANGE : EDGE_RANGE,
                                      node->privileged, .instructions = block->instructions});
    range->count += counted->count;
    range->taken += counted->taken;
    /*
     * A direct jump within a function has no count of its own. So every direct branch gets its
     * block's count here, and add_branch() takes away those that were counted separately.
     */
    if (counted->taken > 0 && !block->indirect)
        find_branch(sums, node, block, direct_target(block))->count += counted->taken;
}

static void add_branch(struct edge_sums *sums, const struct counted_node *node,
                       const struct counted_branch *counted)
{
    const struct block *block = counted->block;
    if (!block->indirect)
        find_branch(sums, node, block, direct_target(block))->count -= counted->count;
    find_branch(sums, node, block, counted->target)->count += counted->count;
}

void edge_sums_add(struct edge_sums *sums, const struct thread_profile *profile)
{
    for (uint32_t i = 0; i < profile->block_count; i++)
        add_block(sums, &profile->nodes[profile->blocks[i].node], &profile->blocks[i]);
    for (uint32_t i = 0; i < profile->branch_count; i++)
        add_branch(sums, &profile->nodes[profile->branches[i].node], &profile->branches[i]);
}

static int compare_listed(const void *left, const void *right)
{
    return compare_edges(*(const void *const *)left, *(const void *const *)right);
}

GPtrArray *edge_sums_list(const struct edge_sums *sums)
{
    GPtrArray *list = g_ptr_array_sized_new(g_hash_table_size(sums->set));
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, sums->set);
    for (void *edge = NULL; g_hash_table_iter_next(&entries, &edge, NULL);) {
        /* A count can be negative, as a filter's times can include a branch but not its block. */
        if ((int64_t)((const struct edge *)edge)->count > 0)
            g_ptr_array_add(list, edge);
    }
    g_ptr_array_sort(list, compare_listed);
    return list;
}
