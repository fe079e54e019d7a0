/* Sorted arrays of structs that begin with a uint64_t offset and size, and do not overlap. */
#pragma once

#include <glib.h>
#include <stdint.h>

static inline int ranges_compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/*
 * Sorts by offset. Elements with the same offset are put in order by `compare_ties`, if that is not
 * NULL, and otherwise keep their order.
 */
void ranges_sort(GArray *ranges, GCompareFunc compare_ties);

/* The element that holds the offset, or NULL. */
static inline const void *ranges_find(const GArray *ranges, size_t element_size, uint64_t offset)
{
    size_t low = 0;
    size_t high = ranges->len;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const uint64_t *range = (const void *)(ranges->data + middle * element_size);
        if (offset < range[0])
            high = middle;
        else if (offset - range[0] >= range[1])
            low = middle + 1;
        else
            return range;
    }
    return NULL;
}

/* Pointers to such structs, in the same order. */
struct range_list {
    const void **items;
    guint count;
};

/* The item that holds the offset, or NULL. */
const void *range_list_find(struct range_list list, uint64_t offset);
