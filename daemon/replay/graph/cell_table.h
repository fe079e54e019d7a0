/*
 * The cells of one node, and their moves, by key. Written by hand because a lookup follows many
 * indirect branches, and is inlined there. It does not own them.
 */
#pragma once

#include "daemon/flow/flow.h"

struct cell_table_key {
    void *owner;
    flow_word word;
};

/* NULL is an empty one. */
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

/* Finds the next with the key, from *slot on, which starts as its hash. NULL if there is none. */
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

/* Returns the table, which may have moved. Free it with g_free(). */
struct cell_table *cell_table_add(struct cell_table *table, struct cell_table_key *key);
