/* For GArrays that are NULL while they are empty, because most of them stay so. */
#pragma once

#include <glib.h>
#include <stdbool.h>

static inline guint array_length(const GArray *array)
{
    return array ? array->len : 0;
}

static inline size_t array_bytes(GArray *array)
{
    return array ? array->len * (size_t)g_array_get_element_size(array) : 0;
}

static inline void array_add_all(GArray **array, const void *items, guint count, size_t size)
{
    if (count > 0 && !*array)
        *array = g_array_sized_new(false, false, (guint)size, count);
    if (count > 0)
        g_array_append_vals(*array, items, count);
}

#define ARRAY_ADD(array, item) array_add_all(array, item, 1, sizeof *(item))

#define ARRAY_FOR_EACH(type, item, array)                                                          \
    for (type *item = array_length(array) ? (void *)(array)->data : NULL;                          \
         (item) && (item) < (type *)(void *)(array)->data + (array)->len; (item)++)
