/*
 * An array of structs, called rows, with a hash index. A row's leading members are its key. The
 * table numbers the distinct keys by their rows' indices, and the other members hold values such as
 * counts.
 *
 * A GHashTable would allocate for each key, and that was the largest cost in reading a profile. One
 * thread at a time may use a table.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct row_table {
    GArray *rows;
    int32_t *slots; /* each is a row's index plus one, or 0 */
    size_t slot_count;
    size_t row_size;
    size_t key_size;
};

/* A row's key is all that precedes the member first_value. It must have no padding. */
#define ROW_TABLE_OF(type, first_value) row_table_empty(sizeof(type), offsetof(type, first_value))
#define ROW_TABLE_OF_KEYS(type) row_table_empty(sizeof(type), sizeof(type))

struct row_table row_table_empty(size_t row_size, size_t key_size);
void row_table_clear(struct row_table *table);
typedef struct row_table RowTable;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RowTable, row_table_clear)

/* The index of the row with this one's key. If there is none, a copy of this one is appended. */
int32_t row_table_intern(struct row_table *table, const void *row);

static inline int32_t row_table_count(const struct row_table *table)
{
    return (int32_t)table->rows->len;
}

/* Valid until a row is appended. */
static inline void *row_table_at(const struct row_table *table, int32_t index)
{
    return table->rows->data + (size_t)index * table->row_size;
}

/* Returns a new array of each row's rank: the index that it would have if the rows were sorted. */
int32_t *row_table_ranks(const struct row_table *table, GCompareDataFunc compare_rows,
                         void *user_data);

/*
 * Returns the ranks of rows that form a forest, in preorder. A row starts with the int32_t index of
 * its parent, which is an earlier row or -1. A row that is not wanted, and has no wanted
 * descendant, gets the rank -1. *kept is set to the number of other rows.
 */
int32_t *row_table_tree_ranks(const struct row_table *table, const bool *wanted,
                              GCompareDataFunc compare_siblings, void *user_data, int32_t *kept);

/* A new array of the rows, each at its rank. Those of negative rank are left out. */
void *row_table_arrange(const struct row_table *table, const int32_t *ranks);

/* For comparison functions. */
#define RETURN_IF_UNEQUAL(one, other)                                                              \
    do {                                                                                           \
        if ((one) != (other))                                                                      \
            return (one) < (other) ? -1 : 1;                                                       \
    } while (0)
#define RETURN_IF_TEXTS_DIFFER(one, other)                                                         \
    do {                                                                                           \
        int order = g_strcmp0(one, other);                                                         \
        if (order != 0)                                                                            \
            return order;                                                                          \
    } while (0)
