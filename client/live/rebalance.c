#include "client/live/rebalance.h"

#include "client/base/row_table.h"

/*
 * How alike two counts must be to cancel, in the order in which these are tried. Some take only
 * from merged threads, since the counts of a thread that has vanished must have moved there. Others
 * take only from the functions under a [merged] frame, which is where those of a cold context go.
 */
enum likeness {
    MERGED_IN_SAME_SERVICE,
    SAME_STACK_WITHOUT_PLACE, /* a block whose image the daemon has released */
    UNDER_NEAREST_MERGED_FRAME,
    UNDER_ANY_MERGED_FRAME,
    MERGED,
    SAME_PLACE_AND_STACK,
    SAME_FUNCTION,
    ANYWHERE,
    LIKENESS_COUNT,
};

/* A count's `what` is a block's location, or else one of these. */
enum {
    OF_TIME = -3,
    OF_CALLS = -2,
    OF_OTHER_INSTRUCTIONS = -1,
};

struct count {
    int64_t *value;
    const struct profile_thread *thread;
    int32_t stack;
    int32_t function;
    int32_t what;
    bool is_under_merged_frame;
};

struct call_path {
    int32_t callers; /* another path, or -1 */
    int32_t function;
    int32_t site;
    bool has_merged_frame;  /* among its callees */
    int32_t nearest_holder; /* the longest path of its callers that has one, or -1 */
};

/*
 * Counts that are alike. `deficit` is the size of the negative ones, and `taken` is how much has
 * been taken from the positive ones.
 */
struct group {
    const char *service;
    const char *comm;
    int64_t holder;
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
        if (profile->nodes[i].instructions < 0 || profile->nodes[i].calls < 0 ||
            profile->nodes[i].nanoseconds < 0)
            return true;
    }
    for (int32_t i = 0; i < profile->block_count; i++) {
        if (profile->blocks[i].instructions < 0)
            return true;
    }
    return false;
}

static bool is_merged_frame(const struct profile *profile, int32_t node)
{
    const struct profile_location *function =
        node < 0 ? NULL : &profile->locations[profile->nodes[node].function];
    return function && function->image < 0 && g_str_equal(function->name, FRAME_NAME_MERGED);
}

static struct call_path *path_at(const struct row_table *stacks, int32_t index)
{
    return row_table_at(stacks, index);
}

/* Returns the number of each node's path. */
static int32_t *number_stacks(const struct profile *profile, struct row_table *stacks)
{
    int32_t *numbers = g_new0(int32_t, profile->node_count + 1);
    for (int32_t i = 0; i < profile->node_count; i++) {
        const struct profile_node *node = &profile->nodes[i];
        struct call_path stack = {node->parent < 0 ? -1 : numbers[node->parent], node->function,
                                  node->site, .nearest_holder = -1};
        numbers[i] = row_table_intern(stacks, &stack);
        if (stack.callers >= 0 && is_merged_frame(profile, i))
            path_at(stacks, stack.callers)->has_merged_frame = true;
    }
    for (int32_t i = 0; i < row_table_count(stacks); i++) {
        struct call_path *stack = path_at(stacks, i);
        if (stack->callers < 0)
            continue;
        const struct call_path *callers = path_at(stacks, stack->callers);
        stack->nearest_holder =
            callers->has_merged_frame ? stack->callers : callers->nearest_holder;
    }
    return numbers;
}

static struct count count_of(const struct profile *profile, int32_t index, const int32_t *numbers)
{
    const struct profile_node *node = &profile->nodes[index];
    return (struct count){.thread = &profile->threads[node->thread],
                          .stack = numbers[index],
                          .function = node->function,
                          .is_under_merged_frame = is_merged_frame(profile, node->parent)};
}

static void add_count(GArray *counts, struct count count, int64_t *value, int32_t what)
{
    count.value = value;
    count.what = what;
    if (*value != 0)
        g_array_append_val(counts, count);
}

static GArray *list_counts(struct profile *profile, struct row_table *stacks)
{
    g_autofree int32_t *numbers = number_stacks(profile, stacks);
    GArray *counts = g_array_new(false, false, sizeof(struct count));
    for (int32_t i = 0; i < profile->node_count; i++) {
        struct profile_node *node = &profile->nodes[i];
        struct count count = count_of(profile, i, numbers);
        add_count(counts, count, &node->calls, OF_CALLS);
        add_count(counts, count, &node->instructions, OF_OTHER_INSTRUCTIONS);
        add_count(counts, count, &node->nanoseconds, OF_TIME);
    }
    for (int32_t i = 0; i < profile->block_count; i++) {
        struct profile_block *block = &profile->blocks[i];
        add_count(counts, count_of(profile, block->node, numbers), &block->instructions,
                  block->location);
    }
    return counts;
}

struct grouping {
    enum likeness likeness;
    const struct row_table *stacks;
    struct row_table groups;
};

static struct group *group_of(struct grouping *grouping, const struct count *count)
{
    enum likeness likeness = grouping->likeness;
    struct group key = {.where = count->stack, .what = count->what};
    if (likeness < MERGED)
        key.service = count->thread->service;
    if (likeness == SAME_STACK_WITHOUT_PLACE) {
        key.comm = count->thread->comm;
        key.what = *count->value > 0 || count->what >= 0;
    }
    if (likeness == UNDER_NEAREST_MERGED_FRAME || likeness == UNDER_ANY_MERGED_FRAME) {
        key.comm = count->thread->comm;
        key.where = count->function;
    }
    if (likeness == UNDER_NEAREST_MERGED_FRAME)
        key.holder = path_at(grouping->stacks, count->stack)->nearest_holder;
    if (likeness > SAME_PLACE_AND_STACK)
        key = (struct group){.where = likeness == SAME_FUNCTION ? count->function : 0,
                             .what = MIN(count->what, OF_OTHER_INSTRUCTIONS)};
    return row_table_at(&grouping->groups, row_table_intern(&grouping->groups, &key));
}

static bool may_give(const struct count *count, enum likeness likeness)
{
    if (likeness == MERGED_IN_SAME_SERVICE || likeness == MERGED)
        return count->thread->tid == REBALANCE_MERGED_TID;
    if (likeness == SAME_STACK_WITHOUT_PLACE)
        return count->what == OF_OTHER_INSTRUCTIONS;
    return likeness > MERGED || count->is_under_merged_frame;
}

static void cancel_alike(const struct count *counts, size_t total, const struct row_table *stacks,
                         enum likeness likeness)
{
    struct grouping grouping = {likeness, stacks, ROW_TABLE_OF(struct group, deficit)};
    for (const struct count *count = counts; count < counts + total; count++) {
        if (*count->value < 0)
            group_of(&grouping, count)->deficit -= *count->value;
    }
    for (const struct count *count = counts; count < counts + total; count++) {
        if (*count->value <= 0 || !may_give(count, likeness))
            continue;
        struct group *group = group_of(&grouping, count);
        int64_t amount = MIN(*count->value, group->deficit - group->taken);
        *count->value -= amount;
        group->taken += amount;
    }
    for (const struct count *count = counts; count < counts + total; count++) {
        if (*count->value >= 0)
            continue;
        struct group *group = group_of(&grouping, count);
        int64_t amount = likeness == ANYWHERE ? -*count->value : MIN(-*count->value, group->taken);
        *count->value += amount;
        group->taken -= amount;
    }
    row_table_clear(&grouping.groups);
}

void rebalance(struct profile *difference)
{
    add_blocks_to_nodes(difference, -1);
    if (has_negative_count(difference)) {
        g_auto(RowTable) stacks = ROW_TABLE_OF(struct call_path, has_merged_frame);
        g_autoptr(GArray) counts = list_counts(difference, &stacks);
        for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++)
            cancel_alike((const void *)counts->data, counts->len, &stacks, likeness);
    }
    add_blocks_to_nodes(difference, 1);
}
