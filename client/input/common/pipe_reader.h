/* A pipe, read once from start to end. Not thread-safe. */
#pragma once

#include "client/input/common/file.h"

struct pipe_reader {
    char *name;
    int fd;
    uint64_t offset; /* of the next byte */
    /*
     * If set, this is called before each read. It waits for input, or returns false to end the
     * input.
     */
    bool (*wait)(int fd, void *user_data);
    void *user_data;
    /* buffer[start, end) has been read and not yet skipped. */
    uint8_t *buffer;
    size_t start;
    size_t end;
    bool has_ended;
};

enum {
    PIPE_READER_MAX_PEEK = 256 << 10
};

/* Takes ownership of the descriptor. */
struct pipe_reader *pipe_reader_new(int fd, const char *name);
void pipe_reader_free(struct pipe_reader *reader);
typedef struct pipe_reader PipeReader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PipeReader, pipe_reader_free)

/*
 * Waits for the next bytes. There are fewer at the end. They are valid until the next peek or copy.
 */
struct cursor pipe_reader_peek(struct pipe_reader *reader, size_t size);

/* Both move past `size` bytes, or to the end. Skipping what was peeked leaves it valid. */
void pipe_reader_skip(struct pipe_reader *reader, uint64_t size);
bool pipe_reader_copy(struct pipe_reader *reader, uint64_t size, struct file *scratch,
                      GError **error);
