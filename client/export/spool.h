/*
 * Arrays that can outgrow memory. All but the ends of each are in one unnamed file in $TMPDIR. They
 * are quick to read in either direction. One thread.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct spool_file {
    int fd; /* -1 until it is needed */
    int64_t size;
    int failure; /* an errno; after one, rows read as zeros */
} SpoolFile;

#define SPOOL_FILE_INIT ((SpoolFile){.fd = -1})
void spool_file_clear(SpoolFile *file);
bool spool_file_check(const SpoolFile *file, GError **error);

typedef struct spool {
    SpoolFile *file;
    size_t row_size;
    size_t count;
    GArray *offsets;  /* of the full chunks */
    GByteArray *tail; /* the rows after them */
    char *cache;
    size_t cached_chunk;
} Spool;

Spool spool_make(SpoolFile *file, size_t row_size);
void spool_clear(Spool *spool);

void spool_append(Spool *spool, const void *row);

/* Valid until the next call about this spool. */
const void *spool_row(Spool *spool, size_t index);
