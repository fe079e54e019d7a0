#include "daemon/image/block_cache.h"

#include "daemon/base/lock.h"

enum {
    FIRST_SLOTS = 256,
    SLOT_BYTES_PER_BLOCK = 96, /* on average, with the outgrown tables */
};

_Atomic uint32_t block_cache_epoch;

static struct block_table *table_new(size_t slots)
{
    struct block_table *table = g_malloc0(sizeof *table + slots * sizeof table->slots[0]);
    table->mask = slots - 1;
    return table;
}

static void table_insert(struct block_table *table, struct block *block)
{
    size_t slot = block_cache_hash(block->offset, block->variant);
    while (table->slots[slot & table->mask])
        slot++;
    atomic_store_explicit(&table->slots[slot & table->mask], block, memory_order_release);
}

void block_cache_init(struct block_cache *cache)
{
    cache->lock = MUTEX_OF(LOCK_BLOCK_CACHE);
    cache->count = 0;
    cache->charges = g_hash_table_new(NULL, NULL);
    cache->table = table_new(FIRST_SLOTS);
}

static void give_back(void *budget, void *size, void *user_data G_GNUC_UNUSED)
{
    budget_give(budget, RESOURCE_BLOCK_BYTES, GPOINTER_TO_SIZE(size));
}

void block_cache_clear(struct block_cache *cache)
{
    block_cache_epoch += cache->count > 0;
    g_hash_table_foreach(cache->charges, give_back, NULL);
    g_hash_table_unref(cache->charges);
    struct block_table *table = cache->table;
    for (size_t slot = 0; slot <= table->mask; slot++)
        g_free(table->slots[slot]);
    while (table) {
        struct block_table *outgrown = table->outgrown;
        g_free(table);
        table = outgrown;
    }
}

static void grow(struct block_cache *cache)
{
    struct block_table *old = cache->table;
    struct block_table *table = table_new(2 * (old->mask + 1));
    table->outgrown = old;
    for (size_t slot = 0; slot <= old->mask; slot++) {
        if (old->slots[slot])
            table_insert(table, old->slots[slot]);
    }
    cache->table = table;
}

const struct block *block_cache_add(struct block_cache *cache, struct block *block, size_t size,
                                    struct budget *budget)
{
    WITH_MUTEX(&cache->lock);
    const struct block *earlier = block_cache_find(cache, block->offset, block->variant);
    if (earlier) {
        g_free(block);
        return earlier;
    }
    size += SLOT_BYTES_PER_BLOCK;
    budget_charge(budget, RESOURCE_BLOCK_BYTES, size);
    size += GPOINTER_TO_SIZE(g_hash_table_lookup(cache->charges, budget));
    g_hash_table_insert(cache->charges, budget, GSIZE_TO_POINTER(size));
    if (++cache->count > cache->table->mask / 4)
        grow(cache);
    table_insert(cache->table, block);
    return block;
}
