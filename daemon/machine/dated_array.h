/* Arrays of structs that begin with an int64_t position, in order of it. NULL is an empty one. */
#pragma once

#include <glib.h>
#include <stdint.h>

static inline guint dated_array_length(const GArray *array)
{
    return array ? array->len : 0;
}

/* How many entries are at or before the position. */
static inline guint dated_array_count_to(GArray *array, int64_t position)
{
    size_t size = array ? g_array_get_element_size(array) : 0;
    guint low = 0;
    guint high = dated_array_length(array);
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (*(const int64_t *)(array->data + middle * size) <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * Drops all but the last `kept` of the entries up to the position. To keep moves rare, it does so
 * only if that is at least half of the array. Returns how many it dropped.
 */
static inline guint dated_array_forget(GArray *array, int64_t position, guint kept)
{
    guint old = MAX(dated_array_count_to(array, position), kept) - kept;
    if (old == 0 || old < array->len / 2)
        return 0;
    g_array_remove_range(array, 0, old);
    return old;
}
