#include "client/profile/tree_merger.h"

void tree_merger_init(struct tree_merger *merger)
{
    *merger = (struct tree_merger){
        .nodes = ROW_TABLE_OF(struct profile_node, calls),
        .blocks = ROW_TABLE_OF(struct profile_block, instructions),
        .hidden = ROW_TABLE_OF(struct profile_hidden, nodes),
    };
}

void tree_merger_clear(struct tree_merger *merger)
{
    row_table_clear(&merger->nodes);
    row_table_clear(&merger->blocks);
    row_table_clear(&merger->hidden);
}

/* Counts are untrusted, so a sum that overflows must wrap around and not be undefined behaviour. */
static void add_count(int64_t *sum, int sign, int64_t count)
{
    *sum = (int64_t)((uint64_t)*sum + (uint64_t)sign * (uint64_t)count);
}

static bool add_blocks(struct tree_merger *merger, const struct raw_column *columns,
                       const struct renumbering *nodes, const struct renumbering *locations,
                       int sign)
{
    for (size_t i = 0; i < columns[COLUMN_BLOCK_NODES].count; i++) {
        struct profile_block row = {0};
        if (!renumber(nodes, columns[COLUMN_BLOCK_NODES].values[i], &row.node) || row.node < 0 ||
            !renumber(locations, raw_column_at(columns[COLUMN_BLOCK_LOCATIONS], i, -1),
                      &row.location))
            return false;
        if (row.location < 0)
            continue;
        struct profile_block *block =
            row_table_at(&merger->blocks, ROW_TABLE_INTERN(&merger->blocks, &row, instructions));
        add_count(&block->instructions, sign,
                  raw_column_at(columns[COLUMN_BLOCK_INSTRUCTIONS], i, 0));
    }
    return true;
}

static bool add_hidden(struct tree_merger *merger, const struct raw_column *columns,
                       const struct renumbering *nodes, int sign)
{
    for (size_t i = 0; i < columns[COLUMN_HIDDEN_PARENTS].count; i++) {
        struct profile_hidden row = {0};
        if (!renumber(nodes, columns[COLUMN_HIDDEN_PARENTS].values[i], &row.node))
            return false;
        struct profile_hidden *hidden =
            row_table_at(&merger->hidden, row_table_intern(&merger->hidden, &row));
        add_count(&hidden->nodes, sign, raw_column_at(columns[COLUMN_HIDDEN_NODES], i, 0));
        add_count(&hidden->instructions, sign,
                  raw_column_at(columns[COLUMN_HIDDEN_INSTRUCTIONS], i, 0));
        add_count(&hidden->nanoseconds, sign,
                  raw_column_at(columns[COLUMN_HIDDEN_NANOSECONDS], i, 0));
    }
    return true;
}

/* The root for stacks whose outer frames are not known, so that they do not look complete. */
static int32_t unknown_callers(struct tree_merger *merger)
{
    struct profile_node row = {.parent = -1, .function = LOCATION_OF_UNKNOWN_CALLERS, .site = -1};
    return row_table_intern(&merger->nodes, &row);
}

static bool add_nodes(struct tree_merger *merger, const struct raw_column *columns,
                      const struct renumbering *locations, int sign, struct renumbering *nodes)
{
    size_t next_unrooted = 0;
    row_table_reserve(&merger->nodes, columns[COLUMN_PARENTS].count + 1);
    for (size_t i = 0; i < columns[COLUMN_PARENTS].count; i++) {
        struct profile_node row = {0};
        if (!renumber(nodes, columns[COLUMN_PARENTS].values[i], &row.parent) ||
            !renumber(locations, raw_column_at(columns[COLUMN_FUNCTIONS], i, -1), &row.function) ||
            !renumber(locations, raw_column_at(columns[COLUMN_SITES], i, -1), &row.site))
            return false;
        if (row.function < 0)
            row.function = LOCATION_OF_UNKNOWN_CODE;
        if (raw_column_at(columns[COLUMN_UNROOTED], next_unrooted, -1) == (int64_t)i) {
            row.parent = unknown_callers(merger);
            next_unrooted++;
        }
        int32_t index = ROW_TABLE_INTERN(&merger->nodes, &row, calls);
        nodes->indices[nodes->count++] = index;
        struct profile_node *node = row_table_at(&merger->nodes, index);
        add_count(&node->calls, sign, raw_column_at(columns[COLUMN_CALLS], i, 0));
        add_count(&node->instructions, sign, raw_column_at(columns[COLUMN_INSTRUCTIONS], i, 0));
        add_count(&node->nanoseconds, sign, raw_column_at(columns[COLUMN_NANOSECONDS], i, 0));
    }
    return true;
}

bool tree_merger_add(struct tree_merger *merger, const struct raw_tree *tree,
                     const struct renumbering *locations, int sign)
{
    g_auto(RawColumns) columns = {0};
    if (!raw_columns_read(&columns, tree))
        return false;
    g_auto(Renumbering) nodes = {g_new(int32_t, columns.list[COLUMN_PARENTS].count + 1), 0};
    return add_nodes(merger, columns.list, locations, sign, &nodes) &&
           add_blocks(merger, columns.list, &nodes, locations, sign) &&
           add_hidden(merger, columns.list, &nodes, sign);
}

/* Returns the nodes' indices in the profile, or -1 for those that are left out. */
static int32_t *finish_nodes(struct tree_merger *merger, const struct profile_tables *tables,
                             int32_t thread)
{
    struct profile *profile = tables->profile;
    struct profile_node *rows = row_table_at(&merger->nodes, 0);
    int32_t count = row_table_count(&merger->nodes);
    g_autofree bool *counts = g_new(bool, count + 1);
    g_autofree uint64_t *keys = g_new(uint64_t, count + 1);
    for (int32_t i = 0; i < count; i++) {
        struct profile_node *node = &rows[i];
        node->thread = thread;
        node->function = tables->location_ranks[node->function];
        node->site = rank_of(tables->location_ranks, node->site);
        keys[i] = (uint64_t)node->function << 32 | (uint32_t)(node->site + 1);
        counts[i] = (node->calls | node->instructions | node->nanoseconds) != 0;
        add_count(&profile->instructions, 1, node->instructions);
        add_count(&profile->nanoseconds, 1, node->nanoseconds);
    }
    for (int32_t i = 0; i < row_table_count(&merger->hidden); i++) {
        const struct profile_hidden *hidden = row_table_at(&merger->hidden, i);
        if (hidden->node >= 0)
            counts[hidden->node] = true;
    }
    int32_t kept = 0;
    int32_t *ranks =
        row_table_tree_ranks(&merger->nodes, counts, (struct sibling_order){keys, NULL}, &kept);
    for (int32_t i = 0; i < count; i++) {
        if (ranks[i] < 0)
            continue;
        ranks[i] += profile->node_count;
        profile->nodes[ranks[i]] = rows[i];
        profile->nodes[ranks[i]].parent = rank_of(ranks, rows[i].parent);
    }
    profile->node_count += kept;
    return ranks;
}

static int compare_blocks(const void *one, const void *other)
{
    const struct profile_block *a = one;
    const struct profile_block *b = other;
    RETURN_IF_UNEQUAL(a->node, b->node);
    RETURN_IF_UNEQUAL(a->location, b->location);
    return 0;
}

void tree_merger_finish(struct tree_merger *merger, const struct profile_tables *tables,
                        int32_t thread)
{
    struct profile *profile = tables->profile;
    g_autofree int32_t *ranks = finish_nodes(merger, tables, thread);
    int32_t first = profile->block_count;
    for (int32_t i = 0; i < row_table_count(&merger->blocks); i++) {
        const struct profile_block *block = row_table_at(&merger->blocks, i);
        if (block->instructions != 0 && ranks[block->node] >= 0)
            profile->blocks[profile->block_count++] = (struct profile_block){
                ranks[block->node], tables->location_ranks[block->location], block->instructions};
    }
    qsort(profile->blocks + first, profile->block_count - first, sizeof *profile->blocks,
          compare_blocks);
    for (int32_t i = 0; i < row_table_count(&merger->hidden); i++) {
        struct profile_hidden hidden = *(struct profile_hidden *)row_table_at(&merger->hidden, i);
        hidden.node = rank_of(ranks, hidden.node);
        hidden.thread = thread;
        profile->hidden[profile->hidden_count++] = hidden;
    }
}
