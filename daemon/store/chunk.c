#include "daemon/store/chunk.h"

void chunk_free(struct chunk *chunk)
{
    g_array_unref(chunk->marks);
    g_free(chunk->bytes);
    g_free(chunk);
}

void chunk_shed(struct chunk *chunk)
{
    chunk->is_shed = true;
    chunk->shed_bytes = chunk->size;
    if (chunk->size > 0)
        g_clear_pointer(&chunk->bytes, g_free);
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
