#include "client/profile/pprof/pprof_stream.h"

#include <isa-l/igzip_lib.h>
#include <stdbool.h>

#include "client/profile/pprof/protobuf.h"

enum {
    OUTPUT_STEP_BYTES = 64 << 10
};

/* ISA-L's level 1 packs as well as zlib's, in a tenth of the time. */
struct deflater {
    struct isal_zstream state;
    uint8_t memory[ISAL_DEF_LVL1_DEFAULT];
};

void pprof_stream_begin(struct pprof_stream *stream)
{
    *stream = (struct pprof_stream){
        .top = g_string_sized_new(PPROF_STREAM_CHUNK_BYTES),
        .message = g_string_new(NULL),
        .inner = g_string_new(NULL),
        .deflater = g_new0(struct deflater, 1),
        .compressed = g_string_new(NULL),
        .strings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    struct isal_zstream *state = &stream->deflater->state;
    isal_deflate_init(state);
    state->gzip_flag = IGZIP_GZIP;
    state->level = 1;
    state->level_buf = stream->deflater->memory;
    state->level_buf_size = sizeof stream->deflater->memory;
    pprof_stream_string(stream, ""); /* pprof requires string 0 to be empty */
}

static void compress_top(struct pprof_stream *stream, bool is_last)
{
    struct isal_zstream *state = &stream->deflater->state;
    state->next_in = (uint8_t *)stream->top->str;
    state->avail_in = (uint32_t)stream->top->len;
    state->end_of_stream = is_last;
    do {
        size_t done = stream->compressed->len;
        g_string_set_size(stream->compressed, done + OUTPUT_STEP_BYTES);
        state->next_out = (uint8_t *)stream->compressed->str + done;
        state->avail_out = OUTPUT_STEP_BYTES;
        if (isal_deflate(state) != COMP_OK)
            g_error("cannot compress");
        g_string_truncate(stream->compressed, done + OUTPUT_STEP_BYTES - state->avail_out);
    } while (state->avail_in > 0 || (is_last && state->internal_state.state != ZSTATE_END));
    g_string_truncate(stream->top, 0);
}

void pprof_stream_make_room(struct pprof_stream *stream, size_t room)
{
    compress_top(stream, false);
    g_string_truncate(g_string_set_size(stream->top, room), 0);
}

void pprof_stream_end_message(struct pprof_stream *stream, unsigned field)
{
    protobuf_embed(stream->top, field, stream->message);
    if (stream->top->len >= PPROF_STREAM_CHUNK_BYTES)
        compress_top(stream, false);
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
    compress_top(stream, true);
    g_free(stream->deflater);
    g_hash_table_unref(stream->strings);
    g_string_free(stream->inner, true);
    g_string_free(stream->message, true);
    g_string_free(stream->top, true);
    return g_string_free_to_bytes(stream->compressed);
}
