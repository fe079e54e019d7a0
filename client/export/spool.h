/*
 * A spool is an array that can outgrow memory. Its full chunks go to an unnamed file in $TMPDIR,
 * which several spools share. It is quick to read in either direction. One thread at a time may use
 * the spools of a file.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct spool_file {
    int fd; /* -1 until it is needed */
    int64_t size;
    int failure; /* an errno; after one, rows read as zeros */
};

#define SPOOL_FILE_INIT ((struct spool_file){.fd = -1})
void spool_file_clear(struct spool_file *file);
bool spool_file_check(const struct spool_file *file, GError **error);

struct spool {
    struct spool_file *file;
    size_t row_size;
    size_t count;
    GArray *offsets;  /* of the full chunks */
    GByteArray *tail; /* the rows after them */
    char *cache;
    size_t cached_chunk;
};

void spool_init(struct spool *spool, struct spool_file *file, size_t row_size);
void spool_clear(struct spool *spool);

void spool_append(struct spool *spool, const void *row);

/* Valid until the next call about this spool. */
const void *spool_row(struct spool *spool, size_t index);
