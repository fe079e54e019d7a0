#include "client/base/row_table.h"

#include <string.h>

enum {
    FIRST_SLOT_COUNT = 16
};

static size_t first_slot(const struct row_table *table, const char *key)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < table->key_size; at += sizeof(uint32_t)) {
        uint32_t word = 0;
        memcpy(&word, key + at, sizeof word);
        hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
    }
    return (hash >> 32) & (table->slot_count - 1);
}

static size_t next_slot(const struct row_table *table, size_t slot)
{
    return (slot + 1) & (table->slot_count - 1);
}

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

static void grow(struct row_table *table)
{
    g_free(table->slots);
    table->slot_count = MAX(4 * table->slot_count, FIRST_SLOT_COUNT);
    table->slots = g_new0(int32_t, table->slot_count);
    for (int32_t i = 0; i < row_table_count(table); i++) {
        size_t slot = first_slot(table, row_table_at(table, i));
        while (table->slots[slot] != 0)
            slot = next_slot(table, slot);
        table->slots[slot] = i + 1;
    }
}

int32_t row_table_intern(struct row_table *table, const void *row)
{
    if (2 * (size_t)row_table_count(table) >= table->slot_count)
        grow(table);
    size_t slot = first_slot(table, row);
    for (; table->slots[slot] != 0; slot = next_slot(table, slot)) {
        if (memcmp(row_table_at(table, table->slots[slot] - 1), row, table->key_size) == 0)
            return table->slots[slot] - 1;
    }
    g_array_append_vals(table->rows, row, 1);
    table->slots[slot] = row_table_count(table);
    return row_table_count(table) - 1;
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

/*
 * Returns the rows' indices, with siblings together and in order. Most rows have few siblings, so
 * grouping by parent first leaves little to sort.
 */
static int32_t *order_siblings(struct ordering *ordering)
{
    const struct row_table *table = ordering->table;
    int32_t count = row_table_count(table);
    g_autofree int32_t *bounds = g_new0(int32_t, count + 3);
    for (int32_t i = 0; i < count; i++)
        bounds[parent_of(table, i) + 3]++;
    for (int32_t i = 1; i < count + 3; i++)
        bounds[i] += bounds[i - 1];
    int32_t *order = g_new0(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++)
        order[bounds[parent_of(table, i) + 2]++] = i;
    for (int32_t i = 0; i < count; i++) {
        if (bounds[i + 1] - bounds[i] > 1)
            qsort_r(order + bounds[i], bounds[i + 1] - bounds[i], sizeof *order, compare_indices,
                    ordering);
    }
    return order;
}

int32_t *row_table_tree_ranks(const struct row_table *table, const bool *wanted,
                              GCompareDataFunc compare_siblings, void *user_data, int32_t *kept)
{
    int32_t count = row_table_count(table);
    g_autofree int32_t *sizes = g_new0(int32_t, count + 1);
    for (int32_t i = count - 1; i >= 0; i--) {
        if (sizes[i] > 0 || wanted[i])
            sizes[i]++;
        if (parent_of(table, i) >= 0)
            sizes[parent_of(table, i)] += sizes[i];
    }

    /* First find each node's offset from its parent, which depends only on its earlier siblings. */
    int32_t *ranks = g_new0(int32_t, count + 1);
    g_autofree int32_t *order =
        order_siblings(&(struct ordering){table, compare_siblings, user_data});
    g_autofree int32_t *filled = g_new0(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++) {
        int32_t *below_parent = &filled[parent_of(table, order[i]) + 1];
        ranks[order[i]] = *below_parent;
        *below_parent += sizes[order[i]];
    }
    for (int32_t i = 0; i < count; i++) {
        if (sizes[i] == 0)
            ranks[i] = -1;
        else if (parent_of(table, i) >= 0)
            ranks[i] += ranks[parent_of(table, i)] + 1;
    }
    *kept = filled[0];
    return ranks;
}
