#include "daemon/replay/graph/cell_cache.h"

enum {
    /* Most threads are small, and the largest size still fits in a core's own cache. */
    FIRST_CELLS = 64,
    GROWTH = 4,
    MOST_CELLS = 16 * 1024,
    CACHE_LINE = 64,
};

G_STATIC_ASSERT(2 * sizeof(struct cell) == CACHE_LINE);

/*
 * It is aligned here, because glibc cannot fit an aligned allocation into the hole that one of the
 * same size has left, and the heap would grow.
 */
static void make_cells(struct cell_cache *cache, uint32_t count)
{
    char *memory = g_malloc0(count * sizeof(struct cell) + CACHE_LINE);
    cache->memory = memory;
    cache->cells = (struct cell *)(memory + -(uintptr_t)memory % CACHE_LINE);
    cache->mask = count - 1;
}

void cell_cache_init(struct cell_cache *cache)
{
    make_cells(cache, FIRST_CELLS);
    cache->used = 0;
}

void cell_cache_clear(struct cell_cache *cache)
{
    g_free(cache->memory);
}

bool cell_cache_is_crowded(const struct cell_cache *cache)
{
    return cache->used > cache->mask / 2 && cache->mask + 1 < MOST_CELLS;
}

void cell_cache_grow(struct cell_cache *cache)
{
    struct cell_cache old = *cache;
    make_cells(cache, GROWTH * (old.mask + 1));
    for (const struct cell *cell = old.cells; cell <= old.cells + old.mask; cell++) {
        if (cell->from != NO_CONTEXT)
            cache->cells[cell_cache_index(cell->from, cell->words, cache->mask)] = *cell;
    }
    cell_cache_clear(&old);
}
