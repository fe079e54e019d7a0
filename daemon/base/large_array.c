#include "daemon/base/large_array.h"

#include "daemon/base/heap.h"

#include <glib.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

enum {
    /* Fresh pages are slow, and most arrays that are still growing will soon be freed. */
    LEAST_GROWING_BYTES = 1 << 20,
    LEAST_FINISHED_BYTES = 64 << 10,
    /* A quarter of what Linux allows a process by default. */
    MOST_MAPPINGS = 16 << 10,
};

/* It comes just before the elements. */
struct header {
    size_t size; /* with itself */
    bool is_mapped;
};

static atomic_uint mapping_count;

static size_t size_for(size_t count, size_t element_size)
{
    size_t size = 0;
    if (!g_size_checked_mul(&size, count, element_size) ||
        !g_size_checked_add(&size, size, sizeof(struct header)))
        g_error("an array of %zu elements is too large", count);
    return size;
}

static bool is_worth_mapping(size_t size, bool is_finished)
{
    return size >= (is_finished ? LEAST_FINISHED_BYTES : LEAST_GROWING_BYTES) &&
           heap_maps_large_arrays() && mapping_count < MOST_MAPPINGS;
}

static void *elements_of(struct header *header, size_t size, bool is_mapped)
{
    *header = (struct header){size, is_mapped};
    return header + 1;
}

/* NULL if it must be in the heap. */
static void *map(size_t size, bool is_finished)
{
    if (!is_worth_mapping(size, is_finished))
        return NULL;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (is_finished ? MAP_POPULATE : 0);
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    mapping_count++;
    return elements_of(pages, size, true);
}

void *large_array_new_zeroed(size_t count, size_t element_size)
{
    size_t size = size_for(count, element_size);
    return map(size, false) ?: elements_of(g_malloc0(size), size, false);
}

static void *resize(void *array, size_t size, bool is_finished)
{
    struct header *old = array ? (struct header *)array - 1 : NULL;
    bool was_mapped = old && old->is_mapped;
    void *pages = was_mapped ? mremap(old, old->size, size, MREMAP_MAYMOVE) : MAP_FAILED;
    if (pages != MAP_FAILED)
        return elements_of(pages, size, true);
    void *copy = map(size, is_finished);
    if (!copy && !was_mapped)
        return elements_of(g_realloc(old, size), size, false);
    copy = copy ?: elements_of(g_malloc(size), size, false);
    if (old)
        memcpy(copy, array, MIN(size, old->size) - sizeof *old);
    large_array_free(array);
    return copy;
}

void *large_array_resize(void *array, size_t count, size_t element_size)
{
    return resize(array, size_for(count, element_size), false);
}

void *large_array_finish(void *array, size_t count, size_t element_size)
{
    return resize(array, size_for(count, element_size), true);
}

void large_array_free(void *array)
{
    if (!array)
        return;
    struct header *header = (struct header *)array - 1;
    if (header->is_mapped) {
        munmap(header, header->size);
        mapping_count--;
    } else {
        g_free(header);
    }
}
