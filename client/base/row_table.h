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
#include <string.h>

struct row_table {
    GArray *rows;
    int32_t *slots; /* each is a row's index plus one, or 0 */
    size_t slot_count;
    size_t room; /* for this many rows, in both */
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

/* Makes room for this many more rows, which is quicker than growing as they come. */
void row_table_reserve(struct row_table *table, size_t count);

/* The index of the row with this one's key. If there is none, a copy of this one is appended. */
int32_t row_table_intern(struct row_table *table, const void *row);

/* The same for a hot loop, in which the compiler then knows the sizes. */
#define ROW_TABLE_INTERN(table, row, first_value)                                                  \
    row_table_intern_sized(table, row, sizeof *(row), offsetof(typeof(*(row)), first_value))

static inline __attribute__((always_inline)) size_t row_table_hash(const char *key, size_t key_size)
{
    uint64_t hash = 0;
#pragma GCC unroll 4
    for (size_t at = 0; at < key_size; at += sizeof(uint32_t)) {
        uint32_t word = 0;
        memcpy(&word, key + at, sizeof word);
        hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
    }
    return hash >> 32;
}

static inline __attribute__((always_inline)) int32_t
row_table_intern_sized(struct row_table *table, const void *row, size_t row_size, size_t key_size)
{
    GArray *rows = table->rows;
    if (G_UNLIKELY(rows->len == table->room))
        row_table_reserve(table, 1);
    for (size_t at = row_table_hash(row, key_size);; at++) {
        int32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (*slot == 0) {
            memcpy(rows->data + rows->len * row_size, row, row_size);
            *slot = (int32_t)++rows->len;
            return *slot - 1;
        }
        if (memcmp(rows->data + (size_t)(*slot - 1) * row_size, row, key_size) == 0)
            return *slot - 1;
    }
}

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

/* These are by row. Siblings go in the order of their keys, and then of their ties. */
struct sibling_order {
    const uint64_t *keys;
    const int32_t *ties; /* may be NULL if siblings never have the same key */
};

/*
 * Returns the ranks of rows that form a forest, in preorder. A row starts with the int32_t index of
 * its parent, which is an earlier row or -1. A row that is not wanted, and has no wanted
 * descendant, gets the rank -1. *kept is set to the number of other rows.
 */
int32_t *row_table_tree_ranks(const struct row_table *table, const bool *wanted,
                              struct sibling_order order, int32_t *kept);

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
