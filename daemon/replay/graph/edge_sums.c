#include "daemon/replay/graph/edge_sums.h"

struct edge_sums {
    struct links *links;
    GArray *counts; /* of uint64_t, by the number of a link */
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

struct edge_sums *edge_sums_new(struct links *links)
{
    struct edge_sums *sums = g_new(struct edge_sums, 1);
    sums->links = links;
    sums->counts = g_array_new(false, true, sizeof(uint64_t));
    sums->set = g_hash_table_new_full(hash_edge, edges_equal, g_free, NULL);
    return sums;
}

void edge_sums_free(struct edge_sums *sums)
{
    if (!sums)
        return;
    g_array_unref(sums->counts);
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

static struct edge *find_branch(struct edge_sums *sums, const struct label_key *file,
                                const struct block *block, uint64_t target)
{
    return find_edge(sums, (struct edge){file->dso, block_last_offset(block), target, EDGE_BRANCH,
                                         file->privileged, .branch_kind = block->kind});
}

static uint64_t direct_target(const struct block *block)
{
    return block->offset + (uint64_t)(int64_t)block->target;
}

static void add_block(struct edge_sums *sums, const struct label_key *file,
                      const struct block *block, uint64_t count, bool taken)
{
    struct edge *range =
        find_edge(sums, (struct edge){file->dso, block->offset, block_last_offset(block),
                                      block->kind == BLOCK_PLAIN ? EDGE_CUT_RANGE : EDGE_RANGE,
                                      file->privileged, .instructions = block->instructions});
    range->count += count;
    range->taken += taken ? count : 0;
    /*
     * A direct jump within a run has no link. So every direct branch gets its block's count here,
     * and add_exit() takes away those that do have one.
     */
    if (taken && !block->indirect)
        find_branch(sums, file, block, direct_target(block))->count += count;
}

/* The label of the file, if the filter takes the block's function in it; else NULL. */
static const struct label_key *taken_file(struct edge_sums *sums, struct label_filter *filter,
                                          uint32_t file, const struct block *block)
{
    const struct label_key *key = &labels_get(&sums->links->labels, file)->key;
    struct label_key function = *key;
    function.function = block->function;
    return label_filter_takes(filter, labels_intern(&sums->links->labels, &function)->number)
               ? key
               : NULL;
}

static void add_run(struct edge_sums *sums, struct label_filter *filter, const struct link *link,
                    uint64_t count)
{
    const struct run *run = flow_run(link->key.words);
    const struct label_key *file = taken_file(sums, filter, link->key.to_file, run->blocks[0]);
    for (unsigned i = 0; file && i < run->count; i++)
        add_block(sums, file, run->blocks[i], count, flow_run_is_taken(link->key.words, run, i));
}

static void add_exit(struct edge_sums *sums, struct label_filter *filter, const struct link *link,
                     uint64_t count)
{
    const struct block *block = flow_last_block(link->key.words);
    const struct label_key *file = taken_file(sums, filter, link->key.from_file, block);
    if (!file)
        return;
    const struct label *to =
        link->key.to_file ? labels_get(&sums->links->labels, link->key.to_file) : NULL;
    uint64_t target = NO_OFFSET;
    if (to && to->key.dso == file->dso)
        target = link_has_run(link) ? flow_run(link->key.words)->blocks[0]->offset : to->key.site;
    if (!block->indirect)
        find_branch(sums, file, block, direct_target(block))->count -= count;
    find_branch(sums, file, block, target)->count += count;
}

void edge_sums_add(struct edge_sums *sums, const struct thread_profile *profile)
{
    g_array_set_size(sums->counts, links_end(sums->links));
    for (size_t i = 0; i < link_log_length(&profile->links); i++) {
        struct link_count entry = link_log_at(&profile->links, i);
        g_array_index(sums->counts, uint64_t, entry.link) += entry.count;
    }
}

static int compare_listed(const void *left, const void *right)
{
    return compare_edges(*(const void *const *)left, *(const void *const *)right);
}

GPtrArray *edge_sums_list(struct edge_sums *sums, struct label_filter *filter)
{
    for (guint number = 0; number < sums->counts->len; number++) {
        uint64_t count = g_array_index(sums->counts, uint64_t, number);
        const struct link *link = count > 0 ? links_get(sums->links, number) : NULL;
        if (link && link_has_run(link))
            add_run(sums, filter, link, count);
        if (link && flow_ends_taken(link->key.words))
            add_exit(sums, filter, link, count);
    }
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
