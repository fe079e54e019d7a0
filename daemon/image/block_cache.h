/*
 * An image's blocks, by offset and variant. Any thread may call; finding takes no lock.
 * Written by hand because a lookup follows every indirect branch, from all workers at once.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/base/lock.h"
#include "daemon/image/block.h"

#include <stddef.h>

struct block_table {
    struct block_table *outgrown; /* the previous table, which a reader may still be using */
    size_t mask;
    _Atomic(struct block *) slots[];
};

struct block_cache {
    _Atomic(struct block_table *) table;
    struct mutex lock; /* for adding */
    size_t count;
    GHashTable *charges; /* bytes, by the budget that they were charged to */
};

/*
 * Incremented before any block is freed, so that caches of block pointers can tell they are stale.
 */
extern _Atomic uint32_t block_cache_epoch;

void block_cache_init(struct block_cache *cache);
void block_cache_clear(struct block_cache *cache);

/*
 * Takes ownership of the block. Returns it, or the equal one that another thread added first. Its
 * size counts against the budget for as long as the cache lasts.
 */
const struct block *block_cache_add(struct block_cache *cache, struct block *block, size_t size,
                                    struct budget *budget);

static inline size_t block_cache_hash(uint64_t offset, uint32_t variant)
{
    return (size_t)(((offset + ((uint64_t)variant << 24)) * 0x9e3779b97f4a7c15) >> 36);
}

static inline const struct block *block_cache_find(struct block_cache *cache, uint64_t offset,
                                                   uint32_t variant)
{
    struct block_table *table = atomic_load_explicit(&cache->table, memory_order_acquire);
    for (size_t slot = block_cache_hash(offset, variant);; slot++) {
        const struct block *block =
            atomic_load_explicit(&table->slots[slot & table->mask], memory_order_acquire);
        if (!block || (block->offset == offset && block->variant == variant))
            return block;
    }
}
