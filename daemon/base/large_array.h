/*
 * Memory for arrays that may grow large, and that come and go with threads. In malloc's heap they
 * would leave ever more holes, so a daemon that runs long gives each large one pages of its own.
 *
 * Any thread may call. Like GLib's functions, these abort if there is no memory.
 */
#pragma once

#include <stddef.h>

/* As g_realloc_n(), but the result is never NULL. */
void *large_array_resize(void *array, size_t count, size_t element_size);

/* The same, for an array that will be full, and is likely to be kept for long at this size. */
void *large_array_finish(void *array, size_t count, size_t element_size);

void *large_array_new_zeroed(size_t count, size_t element_size);

/* It may be NULL. */
void large_array_free(void *array);
