#include "daemon/store/chunk.h"

#include "daemon/store/chunk_memory.h"

void chunk_free(struct chunk *chunk)
{
    g_array_unref(chunk->marks);
    chunk_memory_free(chunk->bytes, chunk->capacity);
    g_free(chunk);
}

void chunk_shed(struct chunk *chunk)
{
    chunk->is_shed = true;
    chunk->shed_bytes = chunk->size;
    if (chunk->size > 0)
        chunk_memory_free(g_steal_pointer(&chunk->bytes), chunk->capacity);
    chunk->size = 0;
}

uint64_t chunk_input_offset(const struct chunk *chunk, uint32_t byte)
{
    const struct input_mark *marks = (const void *)chunk->marks->data;
    guint low = 0;
    guint high = chunk->marks->len;
    while (high - low > 1) {
        guint middle = low + (high - low) / 2;
        *(marks[middle].byte <= byte ? &low : &high) = middle;
    }
    return marks[low].offset;
}
