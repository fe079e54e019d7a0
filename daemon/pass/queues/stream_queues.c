#include "daemon/pass/queues/stream_queues.h"

static void free_chunk(struct queued_chunk *queued)
{
    decoder_free(queued->decoder);
    flow_free(queued->flow);
    store_item_release(queued->item);
    g_free(queued);
}

static void free_queue(void *pointer)
{
    struct stream_queue *queue = pointer;
    for (GList *link = NULL; (link = g_queue_pop_head_link(&queue->chunks));)
        free_chunk(link->data);
    decoder_free(queue->decoder);
    g_free(queue);
}

void stream_queues_init(struct stream_queues *streams, struct pass_counts *counts)
{
    *streams = (struct stream_queues){
        .queues = g_ptr_array_new_with_free_func(free_queue),
        .input.sideband_watermark = -1,
        .assumed_watermark = -1,
        .latest_assumed_watermark = -1,
        .counts = counts,
    };
}

void stream_queues_clear(struct stream_queues *streams)
{
    g_ptr_array_unref(streams->queues);
}

struct stream_queue *stream_queues_set_stream(struct stream_queues *streams, guint index,
                                              const struct stream_input *input)
{
    if (index == streams->queues->len) {
        struct stream_queue queue = {.stream = input->stream, .assumed_watermark = -1};
        g_ptr_array_add(streams->queues, g_memdup2(&queue, sizeof queue));
    }
    stream_queues_at(streams, index)->input = *input;
    return stream_queues_at(streams, index);
}

static bool needs_handed_decoder(const struct chunk *chunk)
{
    return chunk->resumes || chunk->stream->decoder_type->one_per_stream;
}

/* Shed chunks that follow each other make one gap. Returns false if this one begins a new gap. */
static bool join_shed_chunk(struct stream_queue *queue, const struct chunk *chunk)
{
    struct queued_chunk *last = g_queue_peek_tail(&queue->chunks);
    if (!last || last->shed_bytes == 0 || last->state != CHUNK_RAW)
        return false;
    last->shed_bytes += chunk->shed_bytes;
    return true;
}

int64_t stream_queues_late_before(const struct stream_queues *streams, const struct chunk *chunk,
                                  int64_t dealt_through)
{
    const struct stream_queue *queue = stream_queues_at(streams, chunk->stream->index);
    /* Trace with no times has its buffer's position, however long before that it ran. */
    bool was_given_up = stream_queues_assumed_for(streams, queue) > chunk->watermark;
    return was_given_up ? POSITION_NEVER : MIN(dealt_through, chunk->watermark);
}

static struct stream_queue *note_chunk(struct stream_queues *streams, const struct chunk *chunk)
{
    struct stream_queue *queue = stream_queues_at(streams, chunk->stream->index);
    queue->next_number = chunk->number + 1;
    queue->next_first_number = chunk->goes_on ? chunk->first_number : queue->next_number;
    streams->added_bytes += chunk->size;
    return queue;
}

void stream_queues_skip(struct stream_queues *streams, const struct chunk *chunk)
{
    note_chunk(streams, chunk);
    streams->dealt_bytes += chunk->size;
    streams->skipped_bytes += chunk->size;
}

void stream_queues_add(struct stream_queues *streams, struct store_item *item, int64_t late_before)
{
    const struct chunk *chunk = item->chunk;
    struct stream_queue *queue = note_chunk(streams, chunk);
    if (chunk->is_shed && join_shed_chunk(queue, chunk))
        return;
    pass_counts_add_limit(streams->counts, LIMIT_QUEUE, chunk->shed_bytes > 0);

    struct queued_chunk *queued = g_new(struct queued_chunk, 1);
    *queued = (struct queued_chunk){
        .chunk = chunk,
        .queue = queue,
        .late_before = late_before,
        .item = store_item_retain(item),
        .shed_bytes = chunk->shed_bytes,
        .holders = 1,
        .link.data = queued,
    };
    if (needs_handed_decoder(chunk))
        queued->decoder = g_steal_pointer(&queue->decoder);
    else
        g_clear_pointer(&queue->decoder, decoder_free);
    g_queue_push_tail_link(&queue->chunks, &queued->link);
    if (!queue->first_raw)
        queue->first_raw = &queued->link;
    streams->held_bytes += chunk->size;
}

void stream_queues_assume_watermarks(struct stream_queues *streams, int64_t position)
{
    streams->assumed_watermark = MAX(streams->assumed_watermark, position);
    streams->latest_assumed_watermark = MAX(streams->latest_assumed_watermark, position);
}

void stream_queues_assume_watermark(struct stream_queues *streams, struct stream_queue *queue,
                                    int64_t position)
{
    queue->assumed_watermark = position;
    streams->latest_assumed_watermark = MAX(streams->latest_assumed_watermark, position);
}

bool stream_queues_are_empty(const struct stream_queues *streams)
{
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        if (stream_queue_head(stream_queues_at(streams, i)))
            return false;
    }
    return true;
}

int64_t stream_queue_shown_through(const struct stream_queue *queue)
{
    const struct queued_chunk *head = stream_queue_head(queue);
    if (!head)
        return queue->input.watermark;
    return head->state == CHUNK_DECODED ? POSITION_NEVER : head->chunk->origin.buffer.since;
}

struct queued_chunk *stream_queues_next_decodable(const struct stream_queues *streams,
                                                  const struct stream_queue *queue)
{
    if (!queue->first_raw)
        return NULL;
    struct queued_chunk *queued = queue->first_raw->data;
    const struct queued_chunk *before = queued->link.prev ? queued->link.prev->data : NULL;
    if (needs_handed_decoder(queued->chunk) && before && before->state != CHUNK_DECODED)
        return NULL;
    bool has_sideband =
        queued->chunk->origin.buffer.horizon <= stream_queues_sideband_through(streams);
    return has_sideband ? queued : NULL;
}

void queued_chunk_begin_decode(struct queued_chunk *queued)
{
    queued->state = CHUNK_DECODING;
    queued->worker = queued->queue->last_worker = pthread_self();
    queued->queue->first_raw = queued->link.next;
    queued->queue->chunks_ahead++;
}

static struct flow_slice gap_slice(const struct chunk *chunk, enum gap_reason reason)
{
    return (struct flow_slice){
        .is_gap = true,
        .time = chunk->origin.timed ? chunk->origin.buffer.at : NO_TIME,
        .position = chunk->origin.buffer.at,
        .gap = {.reason = reason},
    };
}

static void report_shedding(struct queued_chunk *queued)
{
    struct flow_slice gap = gap_slice(queued->chunk, GAP_OVERLOAD);
    gap.gap.bytes = queued->shed_bytes;
    queued->flow = flow_new();
    g_array_append_val(queued->flow->slices, gap);
    g_clear_pointer(&queued->decoder, decoder_free);
}

/* Adds the gaps that the buffer's fields show, and its bytes do not. */
static void add_buffer_gaps(const struct chunk *chunk, GArray *slices)
{
    const struct flow_slice *first = slices->len ? (const void *)slices->data : NULL;
    if (chunk->lost_before && !(first && first->is_gap && first->gap.reason == GAP_TRUNCATED)) {
        struct flow_slice gap = gap_slice(chunk, GAP_TRUNCATED);
        g_array_prepend_val(slices, gap);
    }
    if (chunk->ends_buffer) {
        struct flow_slice gap = gap_slice(chunk, chunk->lost_after ? GAP_TRUNCATED : GAP_STOPPED);
        gap.byte = (uint32_t)chunk->size;
        g_array_append_val(slices, gap);
    }
}

void queued_chunk_decode(struct queued_chunk *queued)
{
    const struct chunk *chunk = queued->chunk;
    const struct stream *stream = chunk->stream;
    if (queued->shed_bytes > 0) {
        report_shedding(queued);
        return;
    }
    bool resumes = chunk->resumes && queued->decoder;
    if (!queued->decoder)
        queued->decoder = decoder_new(stream->decoder_type, &stream->unit);
    queued->flow = decoder_run(queued->decoder, &(struct decoder_input){
                                                    .origin = chunk->origin,
                                                    .bytes = chunk->bytes,
                                                    .size = chunk->size,
                                                    .resumes = resumes,
                                                    .goes_on = chunk->goes_on,
                                                    .ending_timestamp = chunk->ending_timestamp,
                                                });
    if (!chunk->goes_on && !stream->decoder_type->one_per_stream)
        g_clear_pointer(&queued->decoder, decoder_free);
    add_buffer_gaps(chunk, queued->flow->slices);
}

void stream_queues_end_decode(struct stream_queues *streams, struct queued_chunk *queued)
{
    struct stream_queue *queue = queued->queue;
    const struct flow *flow = queued->flow;
    queued->state = CHUNK_DECODED;
    if (!streams->counts->scope) /* or else replay knows what counts */
        flow_counts_add(&queue->counts, flow->counts);
    streams->flow_bytes += flow_size(flow);
    pass_counts_add_limit(streams->counts, LIMIT_BLOCK_BYTES, flow->lacked_blocks);
    if (!queued->decoder)
        return;
    struct queued_chunk *next = queued->link.next ? queued->link.next->data : NULL;
    *(next ? &next->decoder : &queue->decoder) = g_steal_pointer(&queued->decoder);
}

void stream_queues_pop(struct stream_queues *streams, struct stream_queue *queue)
{
    struct queued_chunk *head = g_queue_pop_head_link(&queue->chunks)->data;
    queue->chunks_ahead -= head->state != CHUNK_RAW;
    streams->dealt_bytes += head->chunk->size;
    stream_queues_release(streams, head);
}

void stream_queues_end(struct stream_queues *streams, struct stream_queue *queue)
{
    queue->has_all_chunks = queue->has_ended = true;
    queue->first_raw = NULL;
    while (stream_queue_head(queue) && stream_queue_head(queue)->state != CHUNK_DECODING)
        stream_queues_pop(streams, queue);
}

void queued_chunk_hold(struct queued_chunk *queued)
{
    queued->holders++;
}

void stream_queues_release(struct stream_queues *streams, struct queued_chunk *queued)
{
    if (--queued->holders > 0)
        return;
    size_t size = queued->chunk->size;
    /* A packet that spans two chunks can be skipped with the second, which may be the smaller. */
    uint64_t skipped = queued->flow ? MIN(queued->flow->skipped_bytes, size) : size;
    streams->skipped_bytes += skipped;
    streams->decoded_bytes += size - skipped;
    streams->held_bytes -= size;
    if (streams->keeps_history)
        store_item_set_queued(queued->item, false);
    streams->flow_bytes -= queued->flow ? flow_size(queued->flow) : 0;
    free_chunk(queued);
}
