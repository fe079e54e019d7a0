#include "daemon/replay/graph/cell_cache.h"

#include "daemon/base/hot_loop.h"

enum {
    /* Most threads are small, and the largest size still fits in a core's own cache. */
    FIRST_CELLS = 64,
    GROWTH = 4,
    MOST_CELLS = 16 * 1024,
    STEPS_PER_CONTEXT = 3, /* on average */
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
    cache->refills = 0;
}

void cell_cache_init(struct cell_cache *cache)
{
    *cache = (struct cell_cache){0};
    make_cells(cache, FIRST_CELLS);
}

void cell_cache_clear(struct cell_cache *cache)
{
    g_free(cache->memory);
}

/* A step that is new misses in a cache of any size. Most of a short process's steps are. */
bool cell_cache_is_crowded(struct cell_cache *cache, uint32_t node_end)
{
    uint32_t new_steps = STEPS_PER_CONTEXT * (node_end - MIN(node_end, cache->node_end));
    cache->refills += cache->fills - MIN(cache->fills, new_steps);
    cache->fills = 0;
    cache->node_end = node_end;
    return cache->refills > cache->mask && cache->mask + 1 < MOST_CELLS &&
           64 * node_end > cache->mask;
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
