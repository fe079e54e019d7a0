/* Writes records as the samples of a reply to Subscribe, in the text of proto/sample_format.h. */
#pragma once

#include "daemon/render/code_writer.h"

/* A writer holds a pointer to its own member, so it must not be moved. */
struct sample_writer {
    struct json_writer json; /* the reply so far */

    /* The rest is private. */
    struct code_writer code;
    const struct name *capture;
    int64_t track;
    /* The members that say whose sample it is seldom change, so their text is kept. */
    struct record_origin origin;
    struct json_writer origin_text;
};

/*
 * Borrows the naming and the capture's name. `track` is the thread's number in the capture, which
 * becomes each sample's "track"; with NO_ID, samples have none.
 */
void sample_writer_init(struct sample_writer *writer, const struct naming *naming,
                        const struct name *capture, int64_t track);
void sample_writer_clear(struct sample_writer *writer);

void sample_writer_add(struct sample_writer *writer, const struct record *record);

/*
 * Returns the whole reply, for the caller to free, and begins another; or returns NULL if there is
 * no sample. `size` counts its NUL.
 */
char *sample_writer_take(struct sample_writer *writer, size_t *size);
