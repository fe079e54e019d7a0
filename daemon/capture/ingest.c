/* Takes AUX buffers in, and queues their chunks. */
#include "daemon/base/fault.h"
#include "daemon/base/lock.h"
#include "daemon/capture/internal.h"
#include "daemon/capture/scheduler.h"
#include "daemon/capture/waiting.h"

#include <string.h>

static bool is_owner(const struct stream *stream, const struct aux_buffer *buffer)
{
    if (buffer->sink && strcmp(stream->sink, buffer->sink) != 0)
        return false;
    if (buffer->trace_id != NO_ID && stream->unit.trace_id != buffer->trace_id)
        return false;
    if (buffer->cpu != NO_ID)
        return stream->unit.cpu == buffer->cpu;
    return !buffer->framed || buffer->trace_id != NO_ID;
}

static struct stream *find_owner(const struct capture *capture, const struct aux_buffer *buffer)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        if (is_owner(capture_stream(capture, i), buffer))
            return capture_stream(capture, i);
    }
    return NULL;
}

static bool all_have_timestamps(const struct capture *capture)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        if (!unit_has_timestamps(&capture_stream(capture, i)->unit))
            return false;
    }
    return true;
}

static bool open_buffer(struct capture *capture, const struct aux_buffer *buffer, GError **error)
{
    WITH_MUTEX(&capture->lock);
    if (capture->bytes.received == 0)
        capture->by_timestamps = !capture->setup.ignore_timestamps && all_have_timestamps(capture);
    struct splitter_setup setup = {
        .owner = find_owner(capture, buffer),
        .framed = buffer->framed,
        .lost_before = buffer->lost_before,
        .mark_interleaving = !capture->by_timestamps,
        .input_offset = capture->bytes.received,
    };
    if (!setup.owner && !buffer->framed)
        return FAIL(error, FAULT_INVALID_FIELD, "%s: no declared unit matches this raw buffer",
                    buffer->trace_id != NO_ID ? "trace_id"
                    : buffer->cpu != NO_ID    ? "cpu"
                                              : "sink");
    const char *sink = buffer->sink ? buffer->sink : setup.owner ? setup.owner->sink : DEFAULT_SINK;
    struct stream *first = NULL;
    for (guint i = 0; buffer->framed && i < capture->streams->len; i++) {
        struct stream *stream = capture_stream(capture, i);
        if (strcmp(stream->sink, sink) == 0)
            setup.by_id[stream->unit.trace_id] = stream;
        first = first ? first : setup.by_id[stream->unit.trace_id];
    }
    /* A thread's own buffer can be lost whole, and some stream must carry the news. */
    struct stream *owner = setup.owner;
    if (!setup.owner && buffer->bytes.size == 0)
        setup.owner = first;
    capture->buffer = (struct open_buffer){
        .splitter = splitter_new(&setup),
        .first = *buffer,
        .owner = owner,
        .cpu_is_unknown = !buffer->framed && buffer->cpu == NO_ID && buffer->trace_id == NO_ID,
    };
    return true;
}

static bool is_same_buffer(const struct aux_buffer *a, const struct aux_buffer *b)
{
    return a->framed == b->framed && a->position == b->position && a->cpu == b->cpu &&
           a->trace_id == b->trace_id && a->tid == b->tid;
}

/* How far back the stream's part of the open buffer can reach. */
static int64_t start_of_buffer(const struct capture *capture, const struct stream *stream)
{
    int64_t start = capture_has_own_times(capture) ? stream->watermark : stream->last_buffer;
    return MIN(start, capture->buffer.first.position);
}

static void queue_chunk(struct capture *capture, struct chunk *chunk)
{
    const struct aux_buffer *buffer = &capture->buffer.first;
    struct stream *stream = chunk->stream;
    chunk->origin = (struct trace_origin){
        .machine = capture->machine,
        .clock = capture->by_timestamps ? capture->setup.clock : NULL,
        .timed = capture->setup.timed && buffer->position > 0,
        .elides_returns = unit_has_return_stack(&stream->unit),
        .stream = stream->index,
        .cpu = capture->buffer.cpu_is_unknown ? NO_ID : stream->unit.cpu,
        .tid = buffer->tid,
        .buffer = {buffer->position, start_of_buffer(capture, stream), buffer->horizon},
    };
    chunk->drainer = buffer->framed && buffer->cpu != NO_ID ? capture->buffer.owner : NULL;
    chunk->is_per_thread = buffer->cpu == NO_ID && buffer->tid != NO_ID;
    /* Trace without times of its own has its buffer's position, however long before that it ran. */
    int64_t assumed = capture_assumed_watermark(capture, stream);
    chunk->late_before = assumed > stream->watermark
                             ? POSITION_NEVER
                             : MIN(capture->sequenced_through, stream->watermark);
    stream_push(stream, chunk);
}

/* Drops the chunk's bytes. Returns true if it has gone altogether, as the one before says as much.
 */
static bool shed(struct capture *capture, struct chunk *chunk)
{
    struct chunk *last = g_queue_peek_tail(&chunk->stream->chunks);
    capture->bytes.skipped += chunk->size;
    if (last && last->shed_bytes > 0 && last->state == CHUNK_RAW) {
        last->shed_bytes += chunk->size;
        chunk_free(chunk);
        return true;
    }
    limits_add(&capture->limits, LIMIT_QUEUE, chunk->size > 0);
    chunk->shed_bytes = chunk->size;
    if (chunk->size > 0)
        g_clear_pointer(&chunk->bytes, g_free);
    chunk->size = 0;
    return false;
}

static void queue_split(struct capture *capture, struct split *split, bool ends_buffer, bool sheds)
{
    struct open_buffer *buffer = &capture->buffer;
    capture->bytes.decoded += split->framing_bytes;
    capture->bytes.skipped += split->stray_bytes;
    capture->latest_horizon = MAX(capture->latest_horizon, buffer->first.horizon);
    for (guint i = 0; i < split->chunks->len; i++) {
        if (!sheds || !shed(capture, split->chunks->pdata[i]))
            queue_chunk(capture, split->chunks->pdata[i]);
    }
    g_ptr_array_unref(split->chunks);

    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream *stream = capture_stream(capture, i);
        const struct chunk *last = g_queue_peek_tail(&stream->chunks);
        if (ends_buffer && last)
            stream->last_buffer = MAX(stream->last_buffer, last->origin.buffer.at);
        stream->receiving_order.stamp = (uint64_t)buffer->first.position;
        stream->is_receiving =
            splitter_holds(buffer->splitter, stream, &stream->receiving_order.offset);
    }
    if (!ends_buffer)
        return;
    /* The buffer's own CPU has stopped. Others that share its sink may have started again. */
    if (buffer->owner && buffer->first.cpu != NO_ID)
        waiting_raise_watermark(capture, buffer->owner, buffer->first.position);
    g_clear_pointer(&buffer->splitter, splitter_free);
}

void ingest_abandon_buffer(struct capture *capture)
{
    if (!capture->buffer.splitter)
        return;
    struct split split = {.chunks = g_ptr_array_new()};
    splitter_finish(capture->buffer.splitter, true, &split);
    queue_split(capture, &split, true, false);
}

bool capture_add_aux(struct capture *capture, const struct aux_buffer *buffer, GError **error)
{
    capture_apply_sideband(capture, &buffer->watermarks);
    struct open_buffer *open = &capture->buffer;
    if (open->splitter && !is_same_buffer(&open->first, buffer))
        return FAIL(error, FAULT_INVALID_FIELD,
                    "partial: the buffer before this one is unfinished");
    if (!open->splitter && !open_buffer(capture, buffer, error))
        return false;
    size_t size = 0;
    g_autofree uint8_t *bytes = blob_read(&buffer->bytes, &size, error);
    struct split split = {.chunks = g_ptr_array_new()};
    splitter_add(open->splitter, bytes, size, &split);
    /* What cannot be read is lost, and ends the buffer: later parts must not be joined to it. */
    bool ends_buffer = !bytes || !buffer->partial;
    open->truncated |= !bytes || buffer->truncated;
    if (ends_buffer)
        splitter_finish(open->splitter, open->truncated, &split);

    WITH_MUTEX(&capture->lock);
    bool sheds = capture->setup.shed && scheduler_is_full(capture);
    capture->bytes.received += size;
    times_note_arrival(&capture->times, buffer->position);
    queue_split(capture, &split, ends_buffer, sheds);
    capture_apply_watermarks(capture, &buffer->watermarks);
    scheduler_advance(capture);
    return bytes != NULL;
}
