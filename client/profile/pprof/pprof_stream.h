/* The Profile message of a pprof, gzipped as it is written, with its table of strings. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <zlib.h>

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
    GString *top;     /* fields of Profile that are not yet compressed */
    GString *message; /* the field that is being written */
    GString *inner;   /* a message nested in that field */

    /* The rest is private. */
    z_stream deflater;
    GString *compressed;
    GHashTable *strings;
};

/* The stream must not move until it is finished. */
void pprof_stream_begin(struct pprof_stream *stream);

/* The text's index in the table of strings. */
uint32_t pprof_stream_string(struct pprof_stream *stream, const char *text);

/* Makes `message` a field of Profile, and empties it. */
void pprof_stream_end_message(struct pprof_stream *stream, unsigned field);

/* Returns the whole file, and frees the rest. */
GBytes *pprof_stream_finish(struct pprof_stream *stream);
