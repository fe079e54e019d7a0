/*
 * The memory for chunks' bytes. Any worker may read trace, and malloc gives each a heap of its own,
 * so in time every heap would grow to hold a whole queue. This hands blocks of the usual size from
 * one worker to the next. Any thread may call.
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
