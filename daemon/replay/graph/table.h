/*
 * The cells of one node, and their moves, by key. Written by hand because a lookup follows many
 * indirect branches, and is inlined there. It does not own them.
 */
#pragma once

#include "daemon/flow/flow.h"

struct table_key {
    void *owner;
    flow_word word;
};

/* NULL is an empty one. */
struct table {
    uint32_t mask;
    uint32_t count;
    struct table_key *slots[];
};

static inline uint32_t table_hash(struct table_key key)
{
    return (uint32_t)((((uintptr_t)key.owner << 9) + key.word) * UINT64_C(0x9e3779b97f4a7c15) >>
                      40);
}

/* Finds the next with the key, from *slot on, which starts as its hash. NULL if there is none. */
static inline struct table_key *table_find(const struct table *table, struct table_key key,
                                           uint32_t *slot)
{
    while (table) {
        struct table_key *found = table->slots[(*slot)++ & table->mask];
        if (!found || (found->word == key.word && found->owner == key.owner))
            return found;
    }
    return NULL;
}

/* Returns the table, which may have moved. Free it with g_free(). */
struct table *table_add(struct table *table, struct table_key *key);
