#include "daemon/store/chunk_memory.h"

#include "daemon/base/lock.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SLAB_BYTES = 2 << 20,
    SLAB_BLOCKS = SLAB_BYTES / CHUNK_MEMORY_USUAL_BYTES,
};

/* One huge page. Each mask has a bit for each block. */
struct slab {
    uint8_t blocks[SLAB_BLOCKS][CHUNK_MEMORY_USUAL_BYTES];
    GList link; /* in `with_room`, while any block is free */
    uint64_t free;
    uint64_t trimmed; /* of those that are free */
};

_Static_assert(sizeof(struct slab) <= SLAB_BYTES && SLAB_BLOCKS < 64, "a slab fits");

static const uint64_t all_blocks = (UINT64_C(1) << SLAB_BLOCKS) - 1;

static struct mutex lock = MUTEX_OF(LOCK_CHUNK_MEMORY);
static GQueue with_room; /* unused slabs are last, so that they stay unused */
static size_t unused_slabs;

static bool is_in_slab(size_t capacity G_GNUC_UNUSED)
{
#ifdef __SANITIZE_ADDRESS__
    return false; /* that would hide a use after free */
#else
    return capacity == CHUNK_MEMORY_USUAL_BYTES;
#endif
}

static struct slab *map_slab(void)
{
    uint8_t *area = mmap(NULL, (size_t)2 * SLAB_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        g_error("out of memory for trace");
    size_t before = -(uintptr_t)area % SLAB_BYTES;
    struct slab *slab = (void *)(area + before);
    if (before > 0)
        munmap(area, before);
    munmap(area + before + SLAB_BYTES, SLAB_BYTES - before);
    madvise(slab, SLAB_BYTES, MADV_HUGEPAGE);
    slab->link.data = slab;
    slab->free = all_blocks;
    /* It has its huge page now. The kernel must not make another after a trim. */
    madvise(slab, SLAB_BYTES, MADV_NOHUGEPAGE);
    return slab;
}

/* Adds `fresh` unless it is NULL. Returns NULL if no block is free. */
static uint8_t *take_block(struct slab *fresh)
{
    WITH_MUTEX(&lock);
    if (fresh) {
        g_queue_push_tail_link(&with_room, &fresh->link);
        unused_slabs++;
    }
    struct slab *slab = g_queue_peek_head(&with_room);
    if (!slab)
        return NULL;
    unused_slabs -= slab->free == all_blocks;
    int index = __builtin_ctzll(slab->free);
    slab->free &= slab->free - 1;
    slab->trimmed &= slab->free;
    if (slab->free == 0)
        g_queue_unlink(&with_room, &slab->link);
    return slab->blocks[index];
}

uint8_t *chunk_memory_new(size_t capacity)
{
    if (!is_in_slab(capacity))
        return g_malloc(MAX(capacity, 1));
    return take_block(NULL) ?: take_block(map_slab());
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
    if (!bytes || !is_in_slab(capacity)) {
        g_free(bytes);
        return;
    }
    size_t offset = (uintptr_t)bytes % SLAB_BYTES;
    struct slab *slab = (void *)(bytes - offset);
    WITH_MUTEX(&lock);
    if (slab->free == 0)
        g_queue_push_head_link(&with_room, &slab->link);
    slab->free |= UINT64_C(1) << offset / CHUNK_MEMORY_USUAL_BYTES;
    if (slab->free != all_blocks)
        return;
    g_queue_unlink(&with_room, &slab->link);
    /* Two hold what a call usually brings. */
    if (unused_slabs >= 2) {
        munmap(slab, SLAB_BYTES);
        return;
    }
    g_queue_push_tail_link(&with_room, &slab->link);
    unused_slabs++;
}

static void trim_slab(struct slab *slab)
{
    size_t page = (size_t)getpagesize();
    for (uint64_t rest = slab->free & ~slab->trimmed; rest != 0; rest &= rest - 1) {
        uint8_t *block = slab->blocks[__builtin_ctzll(rest)];
        size_t skipped = MIN(-(uintptr_t)block % page, CHUNK_MEMORY_USUAL_BYTES);
        madvise(block + skipped, (CHUNK_MEMORY_USUAL_BYTES - skipped) / page * page, MADV_DONTNEED);
    }
    slab->trimmed = slab->free;
}

void chunk_memory_trim(void)
{
    WITH_MUTEX(&lock);
    for (; unused_slabs > 0; unused_slabs--)
        munmap(g_queue_pop_tail_link(&with_room)->data, SLAB_BYTES);
    for (GList *link = with_room.head; link; link = link->next)
        trim_slab(link->data);
}
