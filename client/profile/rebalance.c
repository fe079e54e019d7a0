#include "client/profile/rebalance.h"

#include "client/base/row_table.h"

/*
 * How alike two counts must be to cancel, in the order in which these are tried. The first two take
 * only from merged threads, since the counts of a thread that has vanished must have moved there.
 */
enum likeness {
    MERGED_IN_SAME_SERVICE,
    MERGED,
    SAME_PLACE_AND_STACK,
    SAME_FUNCTION,
    ANYWHERE,
    LIKENESS_COUNT,
};

/* A count's `what` is a block's location, or else one of these. */
enum {
    OF_CALLS = -2,
    OF_OTHER_INSTRUCTIONS = -1,
};

struct count {
    int64_t *value;
    const struct profile_thread *thread;
    int32_t stack;
    int32_t function;
    int32_t what;
};

/*
 * Counts that are alike. `deficit` is the size of the negative ones, and `taken` is how much has
 * been taken from the positive ones.
 */
struct group {
    const char *service;
    int32_t where;
    int32_t what;
    int64_t deficit;
    int64_t taken;
};

static void add_blocks_to_nodes(struct profile *profile, int sign)
{
    for (int32_t i = 0; i < profile->block_count; i++)
        profile->nodes[profile->blocks[i].node].instructions +=
            sign * profile->blocks[i].instructions;
}

static bool has_negative_count(const struct profile *profile)
{
    for (int32_t i = 0; i < profile->node_count; i++) {
        if (profile->nodes[i].instructions < 0 || profile->nodes[i].calls < 0)
            return true;
    }
    for (int32_t i = 0; i < profile->block_count; i++) {
        if (profile->blocks[i].instructions < 0)
            return true;
    }
    return false;
}

static GArray *list_counts(struct profile *profile)
{
    struct call_path_key {
        int32_t callers;
        int32_t function;
        int32_t site;
    };
    g_auto(RowTable) stacks = ROW_TABLE_OF_KEYS(struct call_path_key);
    g_autofree int32_t *numbers = g_new0(int32_t, profile->node_count + 1);
    GArray *counts = g_array_new(false, false, sizeof(struct count));
    for (int32_t i = 0; i < profile->node_count; i++) {
        struct profile_node *node = &profile->nodes[i];
        struct call_path_key stack = {node->parent < 0 ? -1 : numbers[node->parent], node->function,
                                      node->site};
        numbers[i] = row_table_intern(&stacks, &stack);
        const struct profile_thread *thread = &profile->threads[node->thread];
        struct count both[] = {
            {&node->calls, thread, numbers[i], node->function, OF_CALLS},
            {&node->instructions, thread, numbers[i], node->function, OF_OTHER_INSTRUCTIONS},
        };
        g_array_append_vals(counts, both, G_N_ELEMENTS(both));
    }
    for (int32_t i = 0; i < profile->block_count; i++) {
        struct profile_block *block = &profile->blocks[i];
        const struct profile_node *node = &profile->nodes[block->node];
        struct count count = {&block->instructions, &profile->threads[node->thread],
                              numbers[block->node], node->function, block->location};
        g_array_append_val(counts, count);
    }
    return counts;
}

static struct group *group_of(struct row_table *groups, const struct count *count,
                              enum likeness likeness)
{
    struct group key = {.where = count->stack, .what = count->what};
    if (likeness == MERGED_IN_SAME_SERVICE)
        key.service = count->thread->service;
    if (likeness > SAME_PLACE_AND_STACK)
        key = (struct group){.where = likeness == SAME_FUNCTION ? count->function : 0,
                             .what = count->what == OF_CALLS};
    return row_table_at(groups, row_table_intern(groups, &key));
}

static void cancel_alike(const struct count *counts, size_t total, enum likeness likeness)
{
    g_auto(RowTable) groups = ROW_TABLE_OF(struct group, deficit);
    for (const struct count *count = counts; count < counts + total; count++) {
        if (*count->value < 0)
            group_of(&groups, count, likeness)->deficit -= *count->value;
    }
    for (const struct count *count = counts; count < counts + total; count++) {
        if (*count->value <= 0 ||
            (likeness <= MERGED && count->thread->tid != REBALANCE_MERGED_TID))
            continue;
        struct group *group = group_of(&groups, count, likeness);
        int64_t amount = MIN(*count->value, group->deficit - group->taken);
        *count->value -= amount;
        group->taken += amount;
    }
    for (const struct count *count = counts; count < counts + total; count++) {
        if (*count->value >= 0)
            continue;
        struct group *group = group_of(&groups, count, likeness);
        int64_t amount = likeness == ANYWHERE ? -*count->value : MIN(-*count->value, group->taken);
        *count->value += amount;
        group->taken -= amount;
    }
}

void rebalance(struct profile *difference)
{
    add_blocks_to_nodes(difference, -1);
    if (has_negative_count(difference)) {
        g_autoptr(GArray) counts = list_counts(difference);
        for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++)
            cancel_alike((const void *)counts->data, counts->len, likeness);
    }
    add_blocks_to_nodes(difference, 1);
}
