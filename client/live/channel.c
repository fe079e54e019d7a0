#include "client/live/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/wire.h"

enum {
    /* A bufferevent would read 4 KiB at a time, and a profile can be many megabytes. */
    READ_BYTES = 256 << 10,
    MAX_REPLY_BYTES = 1 << 30,
};

struct channel {
    int fd;
    struct channel_handlers handlers;
    struct event *readable;
    struct event *writable;
    GString *received; /* the start of a message */
    GString *unsent;
};

static void lose(struct channel *channel, const char *reason)
{
    g_autoptr(GError) error = g_error_new_literal(CONNECTION_ERROR, CONNECTION_ERROR_LOST, reason);
    channel->handlers.lost(error, channel->handlers.user_data);
}

static void on_readable(int fd, short events G_GNUC_UNUSED, void *user_data)
{
    struct channel *channel = user_data;
    GString *received = channel->received;
    size_t searched = received->len;
    g_string_set_size(received, searched + READ_BYTES);
    ssize_t got = read(fd, received->str + searched, READ_BYTES);
    g_string_set_size(received, searched + MAX(got, 0));
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0 || received->len > MAX_REPLY_BYTES) {
        lose(channel, got > 0 ? "the daemon sent a reply of more than 1 GiB"
                              : "the daemon closed the connection");
        return;
    }
    const char *message = received->str;
    const char *end = NULL;
    while ((end = memchr(received->str + searched, '\0', received->len - searched))) {
        if (!channel->handlers.message(message, end - message, channel->handlers.user_data))
            return;
        message = end + 1;
        searched = message - received->str;
    }
    if (message > received->str)
        g_string_erase(received, 0, message - received->str);
}

static void on_writable(int fd, short events G_GNUC_UNUSED, void *user_data)
{
    struct channel *channel = user_data;
    ssize_t sent = send(fd, channel->unsent->str, channel->unsent->len, MSG_NOSIGNAL);
    /* A daemon that hung up may have said why: leave that to the reading side. */
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        return;
    g_string_erase(channel->unsent, 0, MAX(sent, 0));
    if (channel->unsent->len > 0)
        event_add(channel->writable, NULL);
}

struct channel *channel_open(struct event_base *base, const char *socket_path,
                             struct channel_handlers handlers, GError **error)
{
    struct sockaddr_un address;
    if (!wire_socket_address(socket_path, &address, error))
        return NULL;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return channel_new(base, fd, handlers);
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST, "cannot reach the daemon at %s: %s",
                socket_path, g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return NULL;
}

struct channel *channel_new(struct event_base *base, int socket_fd,
                            struct channel_handlers handlers)
{
    struct channel *channel = g_new(struct channel, 1);
    *channel = (struct channel){
        .fd = socket_fd,
        .handlers = handlers,
        .readable = event_new(base, socket_fd, EV_READ | EV_PERSIST, on_readable, channel),
        .writable = event_new(base, socket_fd, EV_WRITE, on_writable, channel),
        .received = g_string_new(NULL),
        .unsent = g_string_new(NULL),
    };
    evutil_make_socket_nonblocking(socket_fd);
    channel_set_reading(channel, true);
    return channel;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    event_free(channel->readable);
    event_free(channel->writable);
    close(channel->fd);
    g_string_free(channel->received, true);
    g_string_free(channel->unsent, true);
    g_free(channel);
}

void channel_send(struct channel *channel, const json_t *message)
{
    wire_append(channel->unsent, message);
    g_string_append_c(channel->unsent, '\0');
    event_add(channel->writable, NULL);
}

void channel_call(struct channel *channel, const char *method, json_t *parameters, bool more)
{
    g_autoptr(json_t) call = wire_call(method, parameters, more);
    channel_send(channel, call);
}

void channel_set_reading(struct channel *channel, bool reading)
{
    if (reading)
        event_add(channel->readable, NULL);
    else
        event_del(channel->readable);
}
