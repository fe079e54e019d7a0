#include "daemon/replay/graph/thread_profile.h"

#define NODE_MASK ((1 << TREE_NODE_BITS) - 1)

enum {
    /* Picking out a node with unread counts costs about as much as copying this many. */
    NODES_COPIED_PER_PICK = 16,
    FEW_PICKS = 1024,
};

static uint32_t end_of(struct profile_source source)
{
    return source.frozen ? source.frozen->end : source.graph->tree.end;
}

static uint32_t parent_of(struct profile_source source, uint32_t index)
{
    return source.frozen ? source.frozen->nodes[index].parent
                         : source.graph->tree.nodes[index].parent;
}

static uint32_t label_of(struct profile_source source, uint32_t index)
{
    return source.frozen ? source.frozen->nodes[index].label
                         : source.graph->tree.nodes[index].label;
}

static void copy_frozen(struct thread_profile *profile, const struct frozen *frozen)
{
    profile->end = frozen->end;
    profile->nodes = g_memdup2(frozen->nodes, frozen->end * sizeof *frozen->nodes);
    g_array_append_vals(profile->large_counts, frozen->large_counts->data,
                        frozen->large_counts->len);
}

static void copy_all(struct thread_profile *profile, struct profile_source source,
                     const struct counts *counts)
{
    profile->end = end_of(source);
    profile->nodes = g_new(struct frozen_node, profile->end);
    for (uint32_t index = 0; index < profile->end; index++)
        profile->nodes[index] = (struct frozen_node){
            .parent = parent_of(source, index) & NODE_MASK,
            .label = label_of(source, index),
            .counts = frozen_pack(profile->large_counts, counts_read(counts, index)),
        };
}

static int compare_indexes(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static uint32_t copy_of(GHashTable *copies, uint32_t index)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(copies, GUINT_TO_POINTER(index)));
}

/* Nothing here may take longer for a larger tree. */
static void copy_counted(struct thread_profile *profile, struct profile_source source,
                         const struct unread *unread, bool with_links)
{
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) needed = g_array_new(false, true, sizeof(uint32_t));
    g_array_append_vals(needed, (uint32_t[]){NO_CONTEXT, ROOT_NODE}, 2);
    for (guint i = 0; i < unread->counted->len; i++) {
        for (uint32_t index = g_array_index(unread->counted, uint32_t, i);
             index > ROOT_NODE && g_hash_table_add(copies, GUINT_TO_POINTER(index));
             index = parent_of(source, index))
            g_array_append_val(needed, index);
    }
    g_array_sort(needed, compare_indexes);
    profile->end = needed->len;
    profile->nodes = g_new0(struct frozen_node, profile->end);
    for (uint32_t copy = ROOT_NODE; copy < profile->end; copy++) {
        uint32_t index = g_array_index(needed, uint32_t, copy);
        g_hash_table_insert(copies, GUINT_TO_POINTER(index), GUINT_TO_POINTER(copy));
        profile->nodes[copy] = (struct frozen_node){
            .parent = copy_of(copies, parent_of(source, index)) & NODE_MASK,
            .label = label_of(source, index),
            .counts = frozen_pack(profile->large_counts, counts_read(&unread->counts, index)),
        };
    }
    for (size_t i = 0; with_links && i < link_log_length(&unread->counts.links); i++) {
        struct link_count entry = link_log_at(&unread->counts.links, i);
        /* A branch to no run can have a count in a context that has no other. */
        entry.node = copy_of(copies, entry.node) ?: ROOT_NODE;
        link_log_add(&profile->links, entry);
    }
}

struct thread_profile *thread_profile_new(struct profile_source source, const struct unread *unread,
                                          bool with_links)
{
    struct thread_profile *profile = g_new0(struct thread_profile, 1);
    profile->large_counts = g_array_new(false, false, sizeof(struct node_counts));
    profile->time_mask = UINT64_MAX;
    if (unread && unread->counted->len <= MAX(end_of(source) / NODES_COPIED_PER_PICK, FEW_PICKS)) {
        copy_counted(profile, source, unread, with_links);
        return profile;
    }
    const struct counts *counts = unread ? &unread->counts : &source.graph->counts;
    bool is_frozen = source.frozen && !unread;
    if (is_frozen)
        copy_frozen(profile, source.frozen);
    else
        copy_all(profile, source, counts);
    if (with_links)
        link_log_add_all(&profile->links, is_frozen ? &source.frozen->links : &counts->links, NULL);
    return profile;
}

void thread_profile_free(struct thread_profile *profile)
{
    if (!profile)
        return;
    g_free(profile->nodes);
    g_array_unref(profile->large_counts);
    link_log_clear(&profile->links);
    g_free(profile);
}
