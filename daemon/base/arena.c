#include "daemon/base/arena.h"

#include "daemon/base/hot_loop.h"

#include <stdint.h>

enum {
    /* Most arenas hold little, so slabs start small. */
    FIRST_SLAB_SIZE = 512,
    MAX_SLAB_DOUBLINGS = 7,
};

void *arena_take(struct arena *arena, size_t size)
{
    size += -size % sizeof(void *);
    if (size > arena->unused_size) {
        if (!arena->slabs)
            arena->slabs = g_ptr_array_new_with_free_func(g_free);
        arena->unused_size =
            MAX(size, (size_t)FIRST_SLAB_SIZE << MIN(arena->slabs->len, MAX_SLAB_DOUBLINGS));
        char *slab = g_malloc(arena->unused_size + CACHE_LINE);
        g_ptr_array_add(arena->slabs, slab);
        arena->unused = slab + -(uintptr_t)slab % CACHE_LINE;
    }
    arena->unused_size -= size;
    arena->unused += size;
    return arena->unused - size;
}

void arena_clear(struct arena *arena)
{
    g_clear_pointer(&arena->slabs, g_ptr_array_unref);
    *arena = (struct arena){0};
}
