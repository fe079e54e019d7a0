/* The Profile message of a pprof, gzipped as it is written, with its table of strings. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Field numbers of profile.proto. */
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD,
    PROFILE_DEFAULT_SAMPLE_TYPE = 14,
};

struct pprof_stream {
    GString *top;        /* fields of Profile that are not yet compressed */
    GString *message;    /* the field that is being written */
    GString *inner;      /* a message nested in that field */
    GString *compressed; /* the file so far; the owner may take bytes from its start */

    /* The rest is private. */
    struct deflater *deflater;
    GHashTable *strings;
};

void pprof_stream_begin(struct pprof_stream *stream);

/* The text's index in the table of strings. */
uint32_t pprof_stream_string(struct pprof_stream *stream, const char *text);

/* Makes `message` a field of Profile, and empties it. */
void pprof_stream_end_message(struct pprof_stream *stream, unsigned field);

enum {
    PPROF_STREAM_CHUNK_BYTES = 128 << 10
};

/* The slow path of pprof_stream_reserve(). */
void pprof_stream_make_room(struct pprof_stream *stream, size_t room);

/* For a hot loop: returns a cursor for writing a field of Profile. End with the second. */
static inline char *pprof_stream_reserve(struct pprof_stream *stream, size_t room)
{
    if (G_UNLIKELY(stream->top->len + room > PPROF_STREAM_CHUNK_BYTES))
        pprof_stream_make_room(stream, room);
    return stream->top->str + stream->top->len;
}

static inline void pprof_stream_advance(struct pprof_stream *stream, const char *at)
{
    stream->top->len = (size_t)(at - stream->top->str);
}

/* Returns `compressed` with the end of the file, and frees the rest. */
GBytes *pprof_stream_finish(struct pprof_stream *stream);
