/* Bytes that a client supplied: base64 text, or part of a file that it passed. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct blob {
    const char *base64; /* borrowed; NULL if the bytes are in fd */
    int fd;             /* borrowed */
    uint64_t offset;
    uint64_t size;
};

/*
 * Returns the bytes, for the caller to free, or NULL. It may wait for a disk: workers only.
 * Files are read and never mapped, since their owner can shrink them.
 */
uint8_t *blob_read(const struct blob *blob, size_t *size, GError **error);

/* Reads exactly `size` bytes of a file. Workers only. */
bool blob_pread(int fd, void *into, size_t size, uint64_t offset, GError **error);
