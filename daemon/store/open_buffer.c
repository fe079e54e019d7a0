#include "daemon/store/open_buffer.h"

#include "daemon/base/fault.h"

#include <string.h>

struct open_buffer {
    struct aux_buffer first;
    const struct stream *owner; /* the stream that its fields name, or NULL */
    struct splitter *splitter;
    bool truncated;
};

static const struct stream *stream_at(const GArray *streams, guint index)
{
    return g_array_index(streams, struct stream_input, index).stream;
}

static bool is_owner(const struct stream *stream, const struct aux_buffer *buffer)
{
    if (buffer->sink && strcmp(stream->sink, buffer->sink) != 0)
        return false;
    if (buffer->trace_id != NO_ID && stream->trace_id != buffer->trace_id)
        return false;
    if (buffer->cpu != NO_ID)
        return stream->unit.cpu == buffer->cpu;
    return !buffer->framed || buffer->trace_id != NO_ID;
}

static const struct stream *find_owner(const GArray *streams, const struct aux_buffer *buffer)
{
    for (guint i = 0; i < streams->len; i++) {
        if (is_owner(stream_at(streams, i), buffer))
            return stream_at(streams, i);
    }
    return NULL;
}

struct open_buffer *open_buffer_new(const struct aux_buffer *first, const GArray *streams,
                                    const struct input_state *input, GError **error)
{
    const struct stream *owner = find_owner(streams, first);
    if (!owner && !first->framed) {
        g_set_error(error, FAULT, FAULT_INVALID_FIELD,
                    "%s: no declared unit matches this raw buffer",
                    first->trace_id != NO_ID ? "trace_id"
                    : first->cpu != NO_ID    ? "cpu"
                                             : "sink");
        return NULL;
    }
    g_autoptr(GPtrArray) of_sink = g_ptr_array_new();
    struct splitter_setup setup = {
        .owner = owner,
        .framed_streams = first->framed ? of_sink : NULL,
        .lost_before = first->lost_before,
        .mark_interleaving = !input->by_timestamps,
        .input_offset = input->received_bytes,
    };
    const char *sink = first->sink ? first->sink : owner ? owner->sink : DEFAULT_SINK;
    for (guint i = 0; first->framed && i < streams->len; i++) {
        const struct stream *stream = stream_at(streams, i);
        if (strcmp(stream->sink, sink) != 0)
            continue;
        g_ptr_array_add(of_sink, (void *)stream);
        /* A thread's own buffer can be lost whole, and some stream must report that. */
        if (!setup.owner && first->bytes.size == 0)
            setup.owner = stream;
    }
    struct open_buffer *buffer = g_new(struct open_buffer, 1);
    *buffer = (struct open_buffer){*first, owner, .splitter = splitter_new(&setup)};
    return buffer;
}

void open_buffer_free(struct open_buffer *buffer)
{
    if (!buffer)
        return;
    splitter_free(buffer->splitter);
    g_free(buffer);
}

const struct aux_buffer *open_buffer_fields(const struct open_buffer *buffer)
{
    return &buffer->first;
}

const struct stream *open_buffer_cpu_stream(const struct open_buffer *buffer)
{
    return buffer->first.cpu != NO_ID ? buffer->owner : NULL;
}

bool open_buffer_has_part(const struct open_buffer *buffer, const struct aux_buffer *part)
{
    const struct aux_buffer *first = &buffer->first;
    return first->framed == part->framed && first->position == part->position &&
           first->cpu == part->cpu && first->trace_id == part->trace_id && first->tid == part->tid;
}

static void label_chunks(const struct open_buffer *buffer, const struct split *split, guint from)
{
    const struct aux_buffer *first = &buffer->first;
    bool cpu_is_unknown = !first->framed && first->cpu == NO_ID && first->trace_id == NO_ID;
    for (guint i = from; i < split->chunks->len; i++) {
        struct chunk *chunk = split->chunks->pdata[i];
        chunk->origin.cpu = cpu_is_unknown ? NO_ID : chunk->stream->unit.cpu;
        chunk->origin.tid = first->tid;
        chunk->drainer = first->framed ? open_buffer_cpu_stream(buffer) : NULL;
        chunk->is_per_thread = first->cpu == NO_ID && first->tid != NO_ID;
    }
}

bool open_buffer_add(struct open_buffer *buffer, const struct aux_buffer *part, struct split *split,
                     GError **error)
{
    guint from = split->chunks->len;
    buffer->truncated |= part->truncated;
    bool is_read = splitter_add(buffer->splitter, &part->bytes, split, error);
    label_chunks(buffer, split, from);
    return is_read;
}

void open_buffer_finish(struct open_buffer *buffer, bool is_cut_short, struct split *split)
{
    guint from = split->chunks->len;
    splitter_finish(buffer->splitter, buffer->truncated || is_cut_short, split);
    label_chunks(buffer, split, from);
}

void open_buffer_describe(const struct open_buffer *buffer, struct stream_input *stream)
{
    stream->receiving_position = buffer->first.position;
    stream->is_receiving =
        splitter_holds(buffer->splitter, stream->stream, &stream->receiving_offset);
}
