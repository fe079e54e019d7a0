/* How malloc gets its memory from the kernel. */
#pragma once

#include <stdbool.h>

/*
 * Call this before there are threads. Huge pages cost far less to fault in than small ones, but
 * free memory cannot be given back in small pieces. So they suit a daemon that will not run long.
 */
void heap_configure(bool use_huge_pages);
bool heap_uses_huge_pages(void);

/* A thread that will allocate much calls this first. */
void heap_prepare_thread(void);
