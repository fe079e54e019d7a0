#include "daemon/pass/history/start.h"

static void clear_chunk(void *chunk)
{
    store_item_release(((struct kept_chunk *)chunk)->item);
}

struct pass_start *pass_start_new(struct store_reader *reader)
{
    struct pass_start *start = g_new(struct pass_start, 1);
    *start = (struct pass_start){
        .reader = reader,
        .threads = g_ptr_array_new_with_free_func(thread_checkpoint_release),
        .chunks = g_array_new(false, false, sizeof(struct kept_chunk)),
        .raw_samples = g_ptr_array_new_with_free_func(store_item_release),
        .streams = g_array_new(false, false, sizeof(struct start_stream)),
        .assumed_watermark = -1,
    };
    g_array_set_clear_func(start->chunks, clear_chunk);
    return start;
}

void pass_start_free(struct pass_start *start)
{
    if (!start)
        return;
    g_clear_pointer(&start->checkpoint, checkpoint_release);
    g_ptr_array_unref(start->threads);
    g_array_unref(start->chunks);
    unwound_list_clear(&start->samples);
    g_ptr_array_unref(start->raw_samples);
    g_array_unref(start->streams);
    g_clear_pointer(&start->reader, store_reader_free);
    g_free(start);
}

bool chunk_is_needed(const struct chunk *chunk, const struct input_state *input, int64_t end,
                     bool *is_last)
{
    /* Timestamps that are on no clock still put the trace of later buffers among that of earlier.
     */
    *is_last = (input->by_timestamps ? chunk->earliest : chunk->origin.buffer.at) > end;
    /* A watermark is an agent's estimate, so the trace's own times have the last word. */
    return !*is_last || input->has_own_times;
}
