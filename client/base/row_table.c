#include "client/base/row_table.h"

enum {
    FIRST_ROOM = 8,
    FEW_SIBLINGS = 32, /* up to this many are sorted by insertion */
};

struct row_table row_table_empty(size_t row_size, size_t key_size)
{
    g_assert(key_size % sizeof(uint32_t) == 0);
    return (struct row_table){
        .rows = g_array_new(FALSE, FALSE, (guint)row_size),
        .row_size = row_size,
        .key_size = key_size,
    };
}

void row_table_clear(struct row_table *table)
{
    g_clear_pointer(&table->rows, g_array_unref);
    g_clear_pointer(&table->slots, g_free);
}

void row_table_reserve(struct row_table *table, size_t count)
{
    guint used = table->rows->len;
    if (used + count <= table->room)
        return;
    size_t least = MAX(used + count, MAX(2 * table->room, FIRST_ROOM));
    table->slot_count = (size_t)2 << g_bit_storage(least - 1);
    table->room = table->slot_count / 2;
    g_array_set_size(g_array_set_size(table->rows, (guint)table->room), used);
    g_free(table->slots);
    table->slots = g_new0(int32_t, table->slot_count);
    for (int32_t i = 0; i < (int32_t)used; i++) {
        size_t at = row_table_hash(row_table_at(table, i), table->key_size);
        while (table->slots[at & (table->slot_count - 1)] != 0)
            at++;
        table->slots[at & (table->slot_count - 1)] = i + 1;
    }
}

int32_t row_table_intern(struct row_table *table, const void *row)
{
    return row_table_intern_sized(table, row, table->row_size, table->key_size);
}

struct ordering {
    const struct row_table *table;
    GCompareDataFunc compare_rows;
    void *user_data;
};

static int compare_indices(const void *one, const void *other, void *user_data)
{
    const struct ordering *ordering = user_data;
    return ordering->compare_rows(row_table_at(ordering->table, *(const int32_t *)one),
                                  row_table_at(ordering->table, *(const int32_t *)other),
                                  ordering->user_data);
}

int32_t *row_table_ranks(const struct row_table *table, GCompareDataFunc compare_rows,
                         void *user_data)
{
    int32_t count = row_table_count(table);
    g_autofree int32_t *order = g_new(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, compare_indices,
            &(struct ordering){table, compare_rows, user_data});
    int32_t *ranks = g_new(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++)
        ranks[order[i]] = i;
    return ranks;
}

void *row_table_arrange(const struct row_table *table, const int32_t *ranks)
{
    char *rows = g_malloc_n(row_table_count(table) + 1, table->row_size);
    for (int32_t i = 0; i < row_table_count(table); i++) {
        if (ranks[i] >= 0)
            memcpy(rows + (size_t)ranks[i] * table->row_size, row_table_at(table, i),
                   table->row_size);
    }
    return rows;
}

static int32_t parent_of(const struct row_table *table, int32_t index)
{
    return *(const int32_t *)row_table_at(table, index);
}

static inline int compare_siblings(const void *one, const void *other, void *user_data)
{
    const struct sibling_order *order = user_data;
    int32_t a = *(const int32_t *)one;
    int32_t b = *(const int32_t *)other;
    RETURN_IF_UNEQUAL(order->keys[a], order->keys[b]);
    return order->ties ? order->ties[a] - order->ties[b] : 0;
}

static void sort_siblings(int32_t *siblings, int32_t count, struct sibling_order order)
{
    if (count > FEW_SIBLINGS) {
        qsort_r(siblings, count, sizeof *siblings, compare_siblings, &order);
        return;
    }
    for (int32_t i = 1; i < count; i++) {
        int32_t row = siblings[i];
        int32_t at = i;
        for (; at > 0 && compare_siblings(&siblings[at - 1], &row, &order) > 0; at--)
            siblings[at] = siblings[at - 1];
        siblings[at] = row;
    }
}

/* Returns how many rows are kept in each row's subtree. Element 0 is for the whole forest. */
static int32_t *count_subtrees(const struct row_table *table, const bool *wanted)
{
    int32_t *sizes = g_new0(int32_t, row_table_count(table) + 1);
    for (int32_t i = row_table_count(table) - 1; i >= 0; i--) {
        sizes[i + 1] += (sizes[i + 1] > 0) | wanted[i];
        sizes[parent_of(table, i) + 1] += sizes[i + 1];
    }
    return sizes;
}

/* Most rows have few siblings, so grouping them by parent first leaves little to sort. */
int32_t *row_table_tree_ranks(const struct row_table *table, const bool *wanted,
                              struct sibling_order order, int32_t *kept)
{
    int32_t count = row_table_count(table);
    g_autofree int32_t *bounds = g_new0(int32_t, count + 3);
    for (int32_t i = 0; i < count; i++)
        bounds[parent_of(table, i) + 3]++;
    for (int32_t i = 1; i < count + 3; i++)
        bounds[i] += bounds[i - 1];
    g_autofree int32_t *children = g_new0(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++)
        children[bounds[parent_of(table, i) + 2]++] = i;

    g_autofree int32_t *sizes = count_subtrees(table, wanted);
    int32_t *ranks = g_new0(int32_t, count + 1);
    for (int32_t parent = -1; parent < count; parent++) {
        int32_t *first = children + bounds[parent + 1];
        int32_t *end = children + bounds[parent + 2];
        sort_siblings(first, (int32_t)(end - first), order);
        for (int32_t next = parent < 0 ? 0 : ranks[parent] + 1; first < end; first++) {
            ranks[*first] = sizes[*first + 1] > 0 ? next : -1;
            next += sizes[*first + 1];
        }
    }
    *kept = sizes[0];
    return ranks;
}
