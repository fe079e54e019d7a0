#include "client/input/inflow.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 2 * INFLOW_MAX_PEEK,
    /* The more that the pipe holds, the longer perf can go on while we send. */
    PIPE_BYTES = 1 << 20,
};

Inflow *inflow_new(int fd, const char *name)
{
    Inflow *inflow = g_new0(Inflow, 1);
    inflow->name = g_strdup(name);
    inflow->fd = fd;
    inflow->buffer = g_malloc(BUFFER_BYTES);
    fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES);
    return inflow;
}

void inflow_free(Inflow *inflow)
{
    if (!inflow)
        return;
    close(inflow->fd);
    g_free(inflow->buffer);
    g_free(inflow->name);
    g_free(inflow);
}

static bool wait_for_input(const Inflow *inflow)
{
    if (inflow->wait)
        return inflow->wait(inflow->fd, inflow->context);
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = inflow->fd, .events = POLLIN}, 1, -1)) >
           0;
}

static void read_more(Inflow *inflow)
{
    if (inflow->start == inflow->end || inflow->start > INFLOW_MAX_PEEK) {
        inflow->end -= inflow->start;
        memmove(inflow->buffer, inflow->buffer + inflow->start, inflow->end);
        inflow->start = 0;
    }
    ssize_t got = 0;
    if (wait_for_input(inflow))
        got = read(inflow->fd, inflow->buffer + inflow->end, BUFFER_BYTES - inflow->end);
    if (got > 0)
        inflow->end += got;
    else
        inflow->has_ended = got == 0 || (errno != EINTR && errno != EAGAIN);
}

struct cursor inflow_peek(Inflow *inflow, size_t size)
{
    g_assert(size <= INFLOW_MAX_PEEK);
    while (inflow->end - inflow->start < size && !inflow->has_ended)
        read_more(inflow);
    return cursor_over(inflow->buffer + inflow->start, MIN(size, inflow->end - inflow->start));
}

/* Passes what has been read already or, if nothing has, what comes next. */
static struct cursor take_some(Inflow *inflow, uint64_t most)
{
    inflow_peek(inflow, 1);
    size_t size = MIN(most, inflow->end - inflow->start);
    struct cursor bytes = cursor_over(inflow->buffer + inflow->start, size);
    inflow->start += size;
    inflow->offset += size;
    return bytes;
}

void inflow_skip(Inflow *inflow, uint64_t size)
{
    for (size_t taken = 1; size > 0 && taken > 0; size -= taken)
        taken = take_some(inflow, size).left;
}

bool inflow_copy(Inflow *inflow, uint64_t size, File *scratch, GError **error)
{
    while (size > 0) {
        struct cursor bytes = take_some(inflow, size);
        if (bytes.left == 0)
            break;
        if (!file_append(scratch, bytes, error))
            return false;
        size -= bytes.left;
    }
    return true;
}
