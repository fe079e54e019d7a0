/*
 * For the few arrays that get an element every few bytes of trace. Appending to a GArray is a call
 * into GLib and a memcpy(), which showed in profiles.
 */
#pragma once

#include <glib.h>

/* Makes room for one more element, in an array that holds `count`. Both may start at zero. */
#define GROW_FOR_ONE(array, count, capacity)                                                       \
    do {                                                                                           \
        if (G_UNLIKELY((count) == (capacity))) {                                                   \
            (capacity) = 2 * (capacity) + 16;                                                      \
            (array) = g_realloc_n(array, capacity, sizeof *(array));                               \
        }                                                                                          \
    } while (0)
