#include "daemon/base/heap.h"

#include <glib.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    /* A thread that allocates less than this gets no huge page. */
    SMALL_PAGE_BYTES = 256 << 10,
    /* glibc maps a larger block by itself, and allows no threshold of 32 MiB or more. */
    LARGEST_HEAP_BLOCK = 31 << 20,
    /* Together, these are nearly all of the 64 MiB that glibc sets aside for a thread's heap. */
    ADVISED_BLOCKS = 2,
    ADVISED_BLOCK_BYTES = 30 << 20,
};

static bool uses_huge_pages;
static bool maps_large_arrays;

void heap_configure(bool use_huge_pages)
{
    /* Flows and replies come and go by the thousand; fresh pages for each would cost faults. */
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
    /* This fails if malloc is not glibc's, as under a sanitizer. */
    bool is_set = mallopt(M_MMAP_THRESHOLD, use_huge_pages ? LARGEST_HEAP_BLOCK : 8 << 20) == 1;
    uses_huge_pages = use_huge_pages && is_set;
    maps_large_arrays = !use_huge_pages && is_set;
}

bool heap_uses_huge_pages(void)
{
    return uses_huge_pages;
}

bool heap_maps_large_arrays(void)
{
    return maps_large_arrays;
}

/*
 * The heap's first huge page cannot be had, as some of its small pages are in use. So a block that
 * is never used fills most of the rest.
 */
static void skip_small_pages(void)
{
    static _Thread_local void *volatile filler;
    char *volatile kept_free = malloc(SMALL_PAGE_BYTES);
    filler = malloc(-((uintptr_t)kept_free + SMALL_PAGE_BYTES) % HUGE_PAGE_BYTES + 1);
    (void)filler;
    free(kept_free);
}

/*
 * glibc cannot be told to use huge pages for a thread's heap. But advice stays with the addresses
 * of a block that has been freed, and later blocks are put there.
 */
void heap_prepare_thread(void)
{
    if (!uses_huge_pages)
        return;
    char *blocks[ADVISED_BLOCKS];
    for (size_t i = 0; i < ADVISED_BLOCKS; i++)
        blocks[i] = malloc(ADVISED_BLOCK_BYTES);
    for (size_t i = 0; i < ADVISED_BLOCKS; i++) {
        size_t skipped = -(uintptr_t)blocks[i] % HUGE_PAGE_BYTES;
        if (blocks[i])
            madvise(blocks[i] + skipped, ADVISED_BLOCK_BYTES - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
        free(blocks[i]);
    }
    skip_small_pages();
}

/* A busy daemon would only fault the same pages in again, so it trims far less often. */
bool heap_trim_is_due(struct heap_trims *trims, int64_t now, int64_t cpu_time)
{
    if (now - trims->last_look < G_TIME_SPAN_SECOND)
        return false;
    bool is_busy = cpu_time - trims->cpu_time > (now - trims->last_look) / 2;
    trims->last_look = now;
    trims->cpu_time = cpu_time;
    if (now - trims->last < (is_busy ? 300 : 5) * G_TIME_SPAN_SECOND)
        return false;
    trims->last = now;
    return true;
}
