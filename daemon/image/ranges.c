/* A radix sort. With g_array_sort(), sorting was the largest cost of loading an image's names. */
#include "daemon/image/ranges.h"

#include <stdlib.h>
#include <string.h>

enum {
    DIGIT_BITS = 11,
    DIGIT_VALUES = 1 << DIGIT_BITS,
};

struct key {
    uint64_t offset;
    guint index;
};

static uint64_t offset_at(const GArray *ranges, size_t element_size, guint index)
{
    return *(const uint64_t *)(const void *)(ranges->data + index * element_size);
}

static void sort_by_digit(const struct key *from, struct key *to, guint count, unsigned shift)
{
    guint starts[DIGIT_VALUES + 1] = {0};
    for (guint i = 0; i < count; i++)
        starts[(from[i].offset >> shift) % DIGIT_VALUES + 1]++;
    for (size_t digit = 1; digit < DIGIT_VALUES; digit++)
        starts[digit] += starts[digit - 1];
    for (guint i = 0; i < count; i++)
        to[starts[(from[i].offset >> shift) % DIGIT_VALUES]++] = from[i];
}

/* The caller frees them. The array must not be empty. */
static struct key *sorted_keys(const GArray *ranges, size_t element_size)
{
    struct key *keys = g_new(struct key, ranges->len);
    g_autofree struct key *spare = g_new(struct key, ranges->len);
    uint64_t differing_bits = 0;
    for (guint i = 0; i < ranges->len; i++) {
        keys[i] = (struct key){offset_at(ranges, element_size, i), i};
        differing_bits |= keys[i].offset ^ keys[0].offset;
    }
    for (unsigned shift = 0; shift < 64 && differing_bits >> shift; shift += DIGIT_BITS) {
        struct key *sorted = spare;
        sort_by_digit(keys, sorted, ranges->len, shift);
        spare = keys;
        keys = sorted;
    }
    return keys;
}

static int call_comparison(const void *left, const void *right, void *compare)
{
    return (*(GCompareFunc *)compare)(left, right);
}

static void sort_ties(GArray *ranges, size_t element_size, GCompareFunc compare)
{
    for (guint first = 0, end = 0; first < ranges->len; first = end) {
        uint64_t offset = offset_at(ranges, element_size, first);
        while (end < ranges->len && offset_at(ranges, element_size, end) == offset)
            end++;
        if (end - first > 1)
            g_qsort_with_data(ranges->data + first * element_size, (int)(end - first), element_size,
                              call_comparison, &compare);
    }
}

void ranges_sort(GArray *ranges, GCompareFunc compare_ties)
{
    if (ranges->len < 2)
        return;
    size_t element_size = g_array_get_element_size(ranges);
    g_autofree struct key *keys = sorted_keys(ranges, element_size);
    g_autofree char *unsorted = g_memdup2(ranges->data, ranges->len * element_size);
    for (guint i = 0; i < ranges->len; i++)
        memcpy(ranges->data + i * element_size, unsorted + keys[i].index * element_size,
               element_size);
    if (compare_ties)
        sort_ties(ranges, element_size, compare_ties);
}

static int compare_to_item(const void *wanted, const void *item)
{
    uint64_t offset = *(const uint64_t *)wanted;
    const uint64_t *range = *(const void *const *)item;
    return offset < range[0] ? -1 : offset - range[0] >= range[1];
}

const void *range_list_find(struct range_list list, uint64_t offset)
{
    const void *const *found = list.count > 0 ? bsearch(&offset, list.items, list.count,
                                                        sizeof *list.items, compare_to_item)
                                              : NULL;
    return found ? *found : NULL;
}
