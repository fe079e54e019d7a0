#include "daemon/replay/graph/thread_profile.h"

static struct counted_node node_at(struct profile_source source, uint32_t index)
{
    if (source.frozen)
        return (struct counted_node){source.frozen->nodes[index].parent,
                                     source.frozen->nodes[index].label,
                                     frozen_counts(source.frozen, index)};
    const struct node *node = &source.graph->tree.nodes[index];
    return (struct counted_node){node->parent, node->label,
                                 counts_read(&source.graph->counts, index)};
}

static void copy_all(struct thread_profile *profile, struct profile_source source, bool with_links)
{
    profile->end = source.frozen ? source.frozen->end : source.graph->tree.end;
    profile->nodes = g_new(struct counted_node, profile->end);
    for (uint32_t index = 0; index < profile->end; index++)
        profile->nodes[index] = node_at(source, index);
    if (with_links)
        link_log_add_all(&profile->links,
                         source.frozen ? &source.frozen->links : &source.graph->counts.links, NULL);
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
static void copy_tally(struct thread_profile *profile, struct profile_source source,
                       const struct tally *tally, bool with_links)
{
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) needed = g_array_new(false, true, sizeof(uint32_t));
    g_array_append_vals(needed, (uint32_t[]){NO_CONTEXT, ROOT_NODE}, 2);
    for (guint i = 0; i < tally->counted->len; i++) {
        for (uint32_t index = g_array_index(tally->counted, uint32_t, i);
             index > ROOT_NODE && g_hash_table_add(copies, GUINT_TO_POINTER(index));
             index = node_at(source, index).parent)
            g_array_append_val(needed, index);
    }
    g_array_sort(needed, compare_indexes);
    profile->end = needed->len;
    profile->nodes = g_new0(struct counted_node, profile->end);
    for (uint32_t copy = ROOT_NODE; copy < profile->end; copy++) {
        uint32_t index = g_array_index(needed, uint32_t, copy);
        struct counted_node node = node_at(source, index);
        g_hash_table_insert(copies, GUINT_TO_POINTER(index), GUINT_TO_POINTER(copy));
        profile->nodes[copy] = (struct counted_node){copy_of(copies, node.parent), node.label,
                                                     counts_read(&tally->counts, index)};
    }
    for (size_t i = 0; with_links && i < link_log_length(&tally->counts.links); i++) {
        struct link_count entry = link_log_at(&tally->counts.links, i);
        /* A branch to no run can have a count in a context that has no other. */
        entry.node = copy_of(copies, entry.node) ?: ROOT_NODE;
        link_log_add(&profile->links, entry);
    }
}

struct thread_profile *thread_profile_new(struct profile_source source, const struct tally *tally,
                                          bool with_links)
{
    struct thread_profile *profile = g_new0(struct thread_profile, 1);
    if (tally)
        copy_tally(profile, source, tally, with_links);
    else
        copy_all(profile, source, with_links);
    return profile;
}

void thread_profile_free(struct thread_profile *profile)
{
    if (!profile)
        return;
    g_free(profile->nodes);
    link_log_clear(&profile->links);
    g_free(profile);
}
