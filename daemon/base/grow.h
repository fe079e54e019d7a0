/*
 * For the few arrays that get an element every few bytes of trace. Appending to a GArray is a call
 * into GLib and a memcpy(), which showed in profiles.
 */
#pragma once

#include <glib.h>

/*
 * A large array grows faster: room that is never used costs nothing, but each copy is fresh memory.
 */
static inline size_t grow_capacity(size_t capacity, size_t element_size)
{
    return (capacity * element_size < 1 << 20 ? 2 : 4) * capacity + 16;
}

/* Makes room for one more element, in an array that holds `count`. Both may start at zero. */
#define GROW_FOR_ONE(array, count, capacity) GROW_FOR_ONE_WITH(g_realloc_n, array, count, capacity)

/* The same, with another function of the form of g_realloc_n(). */
#define GROW_FOR_ONE_WITH(resize, array, count, capacity)                                          \
    do {                                                                                           \
        if (G_UNLIKELY((count) == (capacity))) {                                                   \
            (capacity) = grow_capacity(capacity, sizeof *(array));                                 \
            (array) = resize(array, capacity, sizeof *(array));                                    \
        }                                                                                          \
    } while (0)
