/* Arrays of structs that begin with an int64_t position, in order of it. NULL is an empty one. */
#pragma once

#include <glib.h>
#include <stdint.h>

static inline guint timeline_length(const GArray *timeline)
{
    return timeline ? timeline->len : 0;
}

/* How many entries are at or before the position. */
static inline guint timeline_count_to(GArray *timeline, int64_t position)
{
    size_t size = timeline ? g_array_get_element_size(timeline) : 0;
    guint low = 0;
    guint high = timeline_length(timeline);
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (*(const int64_t *)(timeline->data + middle * size) <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * Drops all but the last `kept` of the entries up to the position, once that is worth moving the
 * rest. Returns how many went.
 */
static inline guint timeline_forget(GArray *timeline, int64_t position, guint kept)
{
    guint old = MAX(timeline_count_to(timeline, position), kept) - kept;
    if (old == 0 || old < timeline->len / 2)
        return 0;
    g_array_remove_range(timeline, 0, old);
    return old;
}
