/*
 * The memory for chunks' bytes. Blocks of the usual size do not come from malloc, for two reasons.
 * It gives each worker a heap of its own, and in time every heap would grow to hold a whole
 * history. And its small pages cost far more to fault in than the trace costs to copy. Any thread
 * may call.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CHUNK_MEMORY_USUAL_BYTES = 37 * 1024
};

/* Never NULL. */
uint8_t *chunk_memory_new(size_t capacity);

/* Moves the first `size` bytes to memory of another capacity. */
void chunk_memory_resize(uint8_t **bytes, size_t *capacity, size_t size, size_t new_capacity);

/* `capacity` is what it was made with. It does nothing for NULL. */
void chunk_memory_free(uint8_t *bytes, size_t capacity);

/* Gives the system back the free blocks that lie among used ones. */
void chunk_memory_trim(void);
