#include "daemon/capture/stream.h"

struct stream *stream_new(uint32_t index, const char *sink, const struct unit *unit,
                          bool opencsd_only)
{
    struct stream *stream = g_new0(struct stream, 1);
    stream->index = stream->receiving_order.stream = stream->progress.order.stream = index;
    stream->progress.sink_group = index;
    stream->assumed_watermark = -1;
    stream->sink = g_strdup(sink);
    stream->unit = *unit;
    stream->decoder_type = decoder_choose(unit, opencsd_only);
    return stream;
}

void stream_free(struct stream *stream)
{
    for (GList *link = NULL; (link = g_queue_pop_head_link(&stream->chunks));)
        chunk_free(link->data);
    decoder_free(stream->decoder);
    g_free(stream->sink);
    g_free(stream);
}

static bool needs_handed_decoder(const struct chunk *chunk)
{
    return chunk->resumes || chunk->stream->decoder_type->one_per_stream;
}

void stream_push(struct stream *stream, struct chunk *chunk)
{
    if (needs_handed_decoder(chunk))
        chunk->decoder = g_steal_pointer(&stream->decoder);
    else
        g_clear_pointer(&stream->decoder, decoder_free);
    stream->buffer_bytes = (stream->buffer_has_ended ? 0 : stream->buffer_bytes) + chunk->size;
    stream->buffer_has_ended = chunk->ends_buffer;
    chunk->holders = 1;
    chunk->link.data = chunk;
    g_queue_push_tail_link(&stream->chunks, &chunk->link);
    if (!stream->first_raw)
        stream->first_raw = &chunk->link;
}

struct chunk *stream_next_decodable(const struct stream *stream, int64_t sideband_watermark)
{
    if (!stream->first_raw)
        return NULL;
    struct chunk *chunk = stream->first_raw->data;
    const struct chunk *before = chunk->link.prev ? chunk->link.prev->data : NULL;
    if (needs_handed_decoder(chunk) && before && before->state != CHUNK_DECODED)
        return NULL;
    return chunk->origin.buffer.horizon <= sideband_watermark ? chunk : NULL;
}

int64_t stream_shown_through(const struct stream *stream)
{
    const struct chunk *chunk = stream->chunks.head ? stream->chunks.head->data : NULL;
    if (!chunk)
        return stream->watermark;
    return chunk->state == CHUNK_DECODED ? POSITION_NEVER : chunk->origin.buffer.since;
}

void chunk_begin_decode(struct chunk *chunk)
{
    chunk->state = CHUNK_DECODING;
    chunk->worker = chunk->stream->last_worker = pthread_self();
    chunk->stream->first_raw = chunk->link.next;
    chunk->stream->chunks_ahead++;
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

static void report_shedding(struct chunk *chunk)
{
    struct flow_slice gap = gap_slice(chunk, GAP_OVERLOAD);
    gap.gap.bytes = chunk->shed_bytes;
    chunk->flow = flow_new();
    g_array_append_val(chunk->flow->slices, gap);
    g_clear_pointer(&chunk->decoder, decoder_free);
}

void chunk_decode(struct chunk *chunk)
{
    const struct stream *stream = chunk->stream;
    if (chunk->shed_bytes > 0) {
        report_shedding(chunk);
        return;
    }
    bool resumes = chunk->resumes && chunk->decoder;
    if (!chunk->decoder)
        chunk->decoder = decoder_new(stream->decoder_type, &stream->unit);
    chunk->flow = decoder_run(chunk->decoder, &(struct decoder_input){
                                                  .origin = chunk->origin,
                                                  .bytes = chunk->bytes,
                                                  .size = chunk->size,
                                                  .resumes = resumes,
                                                  .goes_on = chunk->goes_on,
                                              });
    g_clear_pointer(&chunk->bytes, g_free);
    if (!chunk->goes_on && !stream->decoder_type->one_per_stream)
        g_clear_pointer(&chunk->decoder, decoder_free);

    GArray *slices = chunk->flow->slices;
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

void chunk_end_decode(struct chunk *chunk)
{
    struct stream *stream = chunk->stream;
    chunk->state = CHUNK_DECODED;
    stream->counts.instructions += chunk->flow->counts.instructions;
    stream->counts.branches += chunk->flow->counts.branches;
    stream->counts.exceptions += chunk->flow->counts.exceptions;
    if (!chunk->decoder)
        return;
    struct chunk *next = chunk->link.next ? chunk->link.next->data : NULL;
    *(next ? &next->decoder : &stream->decoder) = g_steal_pointer(&chunk->decoder);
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

void chunk_free(struct chunk *chunk)
{
    g_array_unref(chunk->marks);
    g_free(chunk->bytes);
    decoder_free(chunk->decoder);
    flow_free(chunk->flow);
    g_free(chunk);
}
