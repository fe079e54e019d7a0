/* Memory for small items that never move, and are freed all at once. It has no lock. */
#pragma once

#include <glib.h>

/* Empty when zeroed. */
struct arena {
    GPtrArray *slabs;
    char *unused;
    size_t unused_size;
};

/* The item is not zeroed. It is aligned for a pointer, and each slab for a cache line. */
void *arena_take(struct arena *arena, size_t size);

void arena_clear(struct arena *arena);
