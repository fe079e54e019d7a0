#include "daemon/store/chunk_memory.h"

#include "daemon/base/lock.h"

#include <stdbool.h>
#include <string.h>

enum {
    /* These hold what a call usually brings. */
    MAX_SPARES = 96
};

static struct mutex lock = MUTEX_OF(LOCK_CHUNK_MEMORY);
static size_t used_count;
static size_t spare_count; /* never more than are used, so that an idle daemon has none */
static uint8_t *spares[MAX_SPARES];

static bool is_reused(size_t capacity G_GNUC_UNUSED)
{
#ifdef __SANITIZE_ADDRESS__
    return false; /* that would hide a use after free */
#else
    return capacity == CHUNK_MEMORY_USUAL_BYTES;
#endif
}

uint8_t *chunk_memory_new(size_t capacity)
{
    if (is_reused(capacity)) {
        WITH_MUTEX(&lock);
        used_count++;
        if (spare_count > 0)
            return spares[--spare_count];
    }
    return g_malloc(MAX(capacity, 1));
}

void chunk_memory_resize(uint8_t **bytes, size_t *capacity, size_t size, size_t new_capacity)
{
    uint8_t *moved = memcpy(chunk_memory_new(new_capacity), *bytes, size);
    chunk_memory_free(*bytes, *capacity);
    *bytes = moved;
    *capacity = new_capacity;
}

void chunk_memory_free(uint8_t *bytes, size_t capacity)
{
    g_autofree uint8_t *unwanted = bytes;
    g_autofree uint8_t *surplus = NULL;
    if (!bytes || !is_reused(capacity))
        return;
    WITH_MUTEX(&lock);
    used_count--;
    if (spare_count < MIN(used_count, MAX_SPARES))
        spares[spare_count++] = g_steal_pointer(&unwanted);
    else if (spare_count > used_count)
        surplus = spares[--spare_count];
}
