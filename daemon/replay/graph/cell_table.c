#include "daemon/replay/graph/cell_table.h"

#include <string.h>

enum {
    FIRST_SLOTS = 8,
    /* Most threads are small, so slabs start small. */
    FIRST_SLAB_SIZE = 512,
    MAX_SLAB_DOUBLINGS = 7,
};

void cell_table_pool_clear(struct cell_table_pool *pool)
{
    g_clear_pointer(&pool->slabs, g_ptr_array_unref);
    g_clear_pointer(&pool->large, g_hash_table_unref);
    *pool = (struct cell_table_pool){0};
}

/* An index into the pool's `spare`; or, for a large table, past its end. */
static unsigned size_class(uint32_t slots)
{
    return (unsigned)__builtin_ctz(slots / FIRST_SLOTS);
}

static void *cut_from_slab(struct cell_table_pool *pool, size_t size)
{
    if (size > pool->unused_size) {
        if (!pool->slabs)
            pool->slabs = g_ptr_array_new_with_free_func(g_free);
        pool->unused_size =
            MAX(size, (size_t)FIRST_SLAB_SIZE << MIN(pool->slabs->len, MAX_SLAB_DOUBLINGS));
        pool->unused = g_malloc(pool->unused_size);
        g_ptr_array_add(pool->slabs, pool->unused);
    }
    pool->unused_size -= size;
    pool->unused += size;
    return pool->unused - size;
}

static struct cell_table *take_table(struct cell_table_pool *pool, uint32_t slots)
{
    unsigned index = size_class(slots);
    struct cell_table *table = NULL;
    size_t size = sizeof *table + slots * sizeof table->slots[0];
    if (index >= CELL_TABLE_SMALL_SIZES) {
        if (!pool->large)
            pool->large = g_hash_table_new_full(NULL, NULL, g_free, NULL);
        table = g_malloc(size);
        g_hash_table_add(pool->large, table);
    } else if (pool->spare[index]) {
        table = pool->spare[index];
        pool->spare[index] = (struct cell_table *)table->slots[0];
    } else {
        table = cut_from_slab(pool, size);
    }
    memset(table, 0, size);
    table->mask = slots - 1;
    return table;
}

static void give_table(struct cell_table_pool *pool, struct cell_table *table)
{
    unsigned index = size_class(table->mask + 1);
    if (index < CELL_TABLE_SMALL_SIZES) {
        table->slots[0] = (struct cell_table_key *)pool->spare[index];
        pool->spare[index] = table;
    } else {
        g_hash_table_remove(pool->large, table);
    }
}

static void insert(struct cell_table *table, struct cell_table_key *key)
{
    uint32_t slot = cell_table_hash(*key);
    while (table->slots[slot & table->mask])
        slot++;
    table->slots[slot & table->mask] = key;
    table->count++;
}

struct cell_table *cell_table_add(struct cell_table_pool *pool, struct cell_table *table,
                                  struct cell_table_key *key)
{
    if (!table) {
        table = take_table(pool, FIRST_SLOTS);
    } else if (8 * (uint64_t)table->count > 5 * (uint64_t)table->mask) {
        struct cell_table *old = table;
        table = take_table(pool, 2 * (old->mask + 1));
        for (uint32_t slot = 0; slot <= old->mask; slot++) {
            if (old->slots[slot])
                insert(table, old->slots[slot]);
        }
        give_table(pool, old);
    }
    insert(table, key);
    return table;
}
