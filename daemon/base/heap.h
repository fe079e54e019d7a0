/* How malloc gets its memory from the kernel. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * Call this before there are threads. Huge pages cost far less to fault in than small ones, but
 * free memory cannot be given back in small pieces. So they suit a daemon that will not run long.
 */
void heap_configure(bool use_huge_pages);
bool heap_uses_huge_pages(void);

/* See large_array.h. */
bool heap_maps_large_arrays(void);

/* A thread that will allocate much calls this first. */
void heap_prepare_thread(void);

/* When free memory was last given back to the system. All times are in microseconds. */
struct heap_trims {
    int64_t last;

    /* The rest is private, and starts zeroed. */
    int64_t last_look;
    int64_t cpu_time; /* as of then */
};

/* Call often, with the process's CPU time. If it says yes, it takes the trim for done. */
bool heap_trim_is_due(struct heap_trims *trims, int64_t now, int64_t cpu_time);
