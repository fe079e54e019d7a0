/*
 * A hash table of the cells of one node, and of their moves. It is written by hand because replay's
 * hot loop looks in it after many indirect branches, and must have the lookup inlined. It does not
 * own its entries.
 */
#pragma once

#include "daemon/flow/flow.h"

/* The first member of a cell and of a move. The owner is a cell's node, or a move's cell. */
struct cell_table_key {
    void *owner;
    flow_word word;
};

/* A NULL pointer is an empty table. */
struct cell_table {
    uint32_t mask;
    uint32_t count;
    struct cell_table_key *slots[];
};

static inline uint32_t cell_table_hash(struct cell_table_key key)
{
    return (uint32_t)((((uintptr_t)key.owner << 9) + key.word) * UINT64_C(0x9e3779b97f4a7c15) >>
                      40);
}

/*
 * Finds the next entry with the key, or returns NULL. `*slot` starts as the key's hash, and moves
 * on.
 */
static inline struct cell_table_key *cell_table_find(const struct cell_table *table,
                                                     struct cell_table_key key, uint32_t *slot)
{
    while (table) {
        struct cell_table_key *found = table->slots[(*slot)++ & table->mask];
        if (!found || (found->word == key.word && found->owner == key.owner))
            return found;
    }
    return NULL;
}

enum {
    CELL_TABLE_SMALL_SIZES = 6
};

/*
 * The memory of all of one graph's tables. Nearly every node has a small table, so those are cut
 * from slabs, and are freed all at once. Empty when zeroed.
 */
struct cell_table_pool {
    GPtrArray *slabs;  /* or NULL */
    GHashTable *large; /* the tables that have an allocation of their own; or NULL */
    char *unused;      /* the end of the last slab */
    size_t unused_size;
    /* Lists of the small tables that have been outgrown, linked by their first slots. */
    struct cell_table *spare[CELL_TABLE_SMALL_SIZES];
};

void cell_table_pool_clear(struct cell_table_pool *pool);

/* Returns the table, which may have moved. */
struct cell_table *cell_table_add(struct cell_table_pool *pool, struct cell_table *table,
                                  struct cell_table_key *key);
