#include "client/profile/pprof/pprof_stream.h"

#include <stdbool.h>

#include "client/profile/pprof/protobuf.h"

enum {
    CHUNK_BYTES = 64 << 10,
    GZIP_WINDOW_BITS = 15 + 16,
    ZLIB_MEMORY_LEVEL = 8,
};

void pprof_stream_begin(struct pprof_stream *stream)
{
    *stream = (struct pprof_stream){
        .top = g_string_new(NULL),
        .message = g_string_new(NULL),
        .inner = g_string_new(NULL),
        .compressed = g_string_new(NULL),
        .strings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    if (deflateInit2(&stream->deflater, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                     ZLIB_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        g_error("out of memory");
    pprof_stream_string(stream, ""); /* pprof requires string 0 to be empty */
}

static void compress_top(struct pprof_stream *stream, int flush)
{
    z_stream *deflater = &stream->deflater;
    deflater->next_in = (Bytef *)stream->top->str;
    deflater->avail_in = (uInt)stream->top->len;
    do {
        size_t done = stream->compressed->len;
        g_string_set_size(stream->compressed, done + CHUNK_BYTES);
        deflater->next_out = (Bytef *)stream->compressed->str + done;
        deflater->avail_out = CHUNK_BYTES;
        deflate(deflater, flush);
        g_string_truncate(stream->compressed, done + CHUNK_BYTES - deflater->avail_out);
    } while (deflater->avail_out == 0);
    g_string_truncate(stream->top, 0);
}

void pprof_stream_end_message(struct pprof_stream *stream, unsigned field)
{
    protobuf_embed(stream->top, field, stream->message);
    if (stream->top->len >= CHUNK_BYTES)
        compress_top(stream, Z_NO_FLUSH);
}

/*
 * Protobuf lets repeated fields be interleaved with others, so a string is written when it is first
 * used.
 */
uint32_t pprof_stream_string(struct pprof_stream *stream, const char *text)
{
    void *id = NULL;
    if (!g_hash_table_lookup_extended(stream->strings, text, NULL, &id)) {
        id = GUINT_TO_POINTER(g_hash_table_size(stream->strings));
        g_hash_table_insert(stream->strings, g_strdup(text), id);
        protobuf_bytes(stream->top, PROFILE_STRING, text, strlen(text));
    }
    return GPOINTER_TO_UINT(id);
}

GBytes *pprof_stream_finish(struct pprof_stream *stream)
{
    compress_top(stream, Z_FINISH);
    deflateEnd(&stream->deflater);
    g_hash_table_unref(stream->strings);
    g_string_free(stream->inner, true);
    g_string_free(stream->message, true);
    g_string_free(stream->top, true);
    return g_string_free_to_bytes(stream->compressed);
}
