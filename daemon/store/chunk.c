#include "daemon/store/chunk.h"

#include "daemon/store/chunk_memory.h"

void chunk_free(struct chunk *chunk)
{
    if (chunk->shares-- > 0)
        return;
    g_array_unref(chunk->marks);
    if (chunk->owner)
        g_bytes_unref(chunk->owner);
    else
        chunk_memory_free(chunk->bytes, chunk->capacity);
    g_free(chunk);
}

static void release_share(void *chunk)
{
    chunk_free(chunk);
}

GBytes *chunk_share_bytes(const struct chunk *chunk)
{
    struct chunk *shared = (struct chunk *)chunk;
    shared->shares++;
    return g_bytes_new_with_free_func(chunk->bytes, chunk->size, release_share, shared);
}

int64_t chunk_first_time(const struct chunk *chunk)
{
    const struct unit *unit = &chunk->stream->unit;
    if (!chunk->origin.clock)
        return chunk->latest;
    if (chunk->size == 0)
        return chunk->earliest;
    uint64_t counter =
        unit->protocol->first_timestamp(unit, chunk->bytes, chunk->bytes + chunk->size);
    return counter ? MIN(trace_clock_time(chunk->origin.clock, counter), chunk->latest)
                   : chunk->earliest;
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
