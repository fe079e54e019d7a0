#include "client/input/common/pipe_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 2 * PIPE_READER_MAX_PEEK,
    /* A larger pipe lets perf go on writing for longer while we are busy sending. */
    PIPE_BYTES = 1 << 20,
};

struct pipe_reader *pipe_reader_new(int fd, const char *name)
{
    struct pipe_reader *reader = g_new0(struct pipe_reader, 1);
    reader->name = g_strdup(name);
    reader->fd = fd;
    reader->buffer = g_malloc(BUFFER_BYTES);
    fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES);
    return reader;
}

void pipe_reader_free(struct pipe_reader *reader)
{
    if (!reader)
        return;
    close(reader->fd);
    g_free(reader->buffer);
    g_free(reader->name);
    g_free(reader);
}

static bool wait_for_input(const struct pipe_reader *reader)
{
    if (reader->wait)
        return reader->wait(reader->fd, reader->user_data);
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = reader->fd, .events = POLLIN}, 1, -1)) >
           0;
}

static void read_more(struct pipe_reader *reader)
{
    if (reader->start == reader->end || reader->start > PIPE_READER_MAX_PEEK) {
        reader->end -= reader->start;
        memmove(reader->buffer, reader->buffer + reader->start, reader->end);
        reader->start = 0;
    }
    ssize_t got = 0;
    if (wait_for_input(reader))
        got = read(reader->fd, reader->buffer + reader->end, BUFFER_BYTES - reader->end);
    if (got > 0)
        reader->end += got;
    else
        reader->has_ended = got == 0 || (errno != EINTR && errno != EAGAIN);
}

struct cursor pipe_reader_peek(struct pipe_reader *reader, size_t size)
{
    g_assert(size <= PIPE_READER_MAX_PEEK);
    while (reader->end - reader->start < size && !reader->has_ended)
        read_more(reader);
    return cursor_over(reader->buffer + reader->start, MIN(size, reader->end - reader->start));
}

/* Takes bytes that are already in the buffer. It waits only if there are none. */
static struct cursor take_some(struct pipe_reader *reader, uint64_t most)
{
    pipe_reader_peek(reader, 1);
    size_t size = MIN(most, reader->end - reader->start);
    struct cursor bytes = cursor_over(reader->buffer + reader->start, size);
    reader->start += size;
    reader->offset += size;
    return bytes;
}

void pipe_reader_skip(struct pipe_reader *reader, uint64_t size)
{
    for (size_t taken = 1; size > 0 && taken > 0; size -= taken)
        taken = take_some(reader, size).left;
}

bool pipe_reader_copy(struct pipe_reader *reader, uint64_t size, struct file *scratch,
                      GError **error)
{
    while (size > 0) {
        struct cursor bytes = take_some(reader, size);
        if (bytes.left == 0)
            break;
        if (!file_append(scratch, bytes, error))
            return false;
        size -= bytes.left;
    }
    return true;
}
