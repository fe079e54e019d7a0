#include "daemon/replay/graph/thread_profile.h"

struct thread_profile *thread_profile_new(struct profile_parts parts, uint32_t nodes,
                                          uint32_t blocks, uint32_t branches)
{
    struct thread_profile *profile = g_new0(struct thread_profile, 1);
    profile->node_count = nodes;
    profile->nodes = g_new(struct counted_node, nodes);
    if (parts.blocks || parts.edges)
        profile->blocks = g_new(struct counted_block, blocks);
    if (parts.edges)
        profile->branches = g_new(struct counted_branch, branches);
    return profile;
}

void thread_profile_free(struct thread_profile *profile)
{
    if (!profile)
        return;
    g_free(profile->nodes);
    g_free(profile->blocks);
    g_free(profile->branches);
    g_free(profile);
}

static bool takes_node(const struct filter *filter, const struct counted_node *node)
{
    const struct symbol *symbol =
        node->function ? image_symbol_at(node->dso->image, node->function->offset) : NULL;
    return filter_takes_function(filter, node->dso, symbol, node->function);
}

static void drop_filtered_counts(struct thread_profile *profile, const struct filter *filter)
{
    g_autofree bool *is_taken = g_new0(bool, profile->node_count);
    for (uint32_t i = 1; i < profile->node_count; i++) {
        is_taken[i] = takes_node(filter, &profile->nodes[i]);
        if (!is_taken[i])
            profile->nodes[i].calls = profile->nodes[i].instructions = 0;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < profile->block_count; i++) {
        if (is_taken[profile->blocks[i].node])
            profile->blocks[kept++] = profile->blocks[i];
    }
    profile->block_count = kept;
    kept = 0;
    for (uint32_t i = 0; i < profile->branch_count; i++) {
        if (is_taken[profile->branches[i].node])
            profile->branches[kept++] = profile->branches[i];
    }
    profile->branch_count = kept;
}

void thread_profile_select(struct thread_profile *profile, const struct filter *filter)
{
    if (filter_limits_code(filter))
        drop_filtered_counts(profile, filter);
    struct counted_node *nodes = profile->nodes;
    for (uint32_t i = profile->node_count - 1; i > 0; i--) {
        nodes[i].is_shown |= nodes[i].calls > 0 || nodes[i].instructions > 0;
        nodes[nodes[i].parent].is_shown |= nodes[i].is_shown;
    }
}
