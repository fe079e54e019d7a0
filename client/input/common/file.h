/*
 * A regular file, read in pieces. It is not mmapped, because that would fault if the file shrank.
 * Not thread-safe.
 */
#pragma once

#include <glib.h>

#include "client/input/common/cursor.h"
#include "client/lib/auxtrace.h"

struct file {
    char *path;
    int fd;
    uint64_t size;
    /* The piece that was read last. */
    uint8_t *buffer;
    uint64_t buffer_offset;
    size_t buffer_size;
};

/* Refuses what is not a regular file, without blocking on it. Errors name the path. */
struct file *file_open(const char *path, GError **error);
/* Takes ownership of the descriptor of a regular file. */
struct file *file_adopt(int fd, const char *path);
/*
 * An empty scratch file with no name, which messages call `path`. It is in memory, or in $TMPDIR.
 */
struct file *file_new_scratch(const char *path, bool in_memory, GError **error);
void file_free(struct file *file);
typedef struct file File;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(File, file_free)

/*
 * The bytes at an offset, valid until the next read. There are fewer than `size` where the file
 * ends or cannot be read.
 */
struct cursor file_read(struct file *file, uint64_t offset, uint64_t size);

/* Describes a part of the file, with a borrowed descriptor. */
struct auxtrace_bytes file_part(const struct file *file, uint64_t offset, uint64_t size);

/*
 * Reads a part from file_part() into a buffer that can hold it. Returns fewer bytes at the file's
 * end.
 */
struct cursor file_read_part(struct auxtrace_bytes part, void *buffer);

/* Updates the size, after another process has appended to the file. */
void file_refresh(struct file *file);

/* These two are for scratch files. What is discarded reads as zeros, and takes no space. */
bool file_append(struct file *file, struct cursor bytes, GError **error);
void file_discard_before(struct file *file, uint64_t offset);

/*
 * Finds a path under a directory, and returns it for the caller to free; or NULL. Names match in
 * any letter case, as the files may have come from Windows.
 */
char *file_find(const char *directory, const char *relative_path);

/* Sets an error that says "PATH: cause", and returns false. */
bool file_refuse(const char *path, GError **error, const char *format, ...) G_GNUC_PRINTF(3, 4);
