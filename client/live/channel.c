#include "client/live/channel.h"

struct channel {
    struct connection *connection;
    struct channel_handlers handlers;
    struct event *readable;
    struct event *writable;
};

/* To a channel's user, every failure means that the daemon is out of reach. */
static GError *as_loss(const GError *failure)
{
    return g_error_new_literal(CONNECTION_ERROR, CONNECTION_ERROR_LOST, failure->message);
}

static void on_readable(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct channel *channel = user_data;
    g_autoptr(GError) failure = NULL;
    if (!connection_read(channel->connection, &failure)) {
        g_autoptr(GError) loss = as_loss(failure);
        channel->handlers.lost(loss, channel->handlers.user_data);
        return;
    }
    size_t length = 0;
    for (const char *message; (message = connection_take(channel->connection, &length));) {
        if (!channel->handlers.message(message, length, channel->handlers.user_data))
            return;
    }
}

/* A failure is left for the reading side to find, as the daemon may have said why it hung up. */
static void on_writable(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct channel *channel = user_data;
    connection_write(channel->connection, NULL);
    if (connection_has_unsent(channel->connection))
        event_add(channel->writable, NULL);
}

static struct channel *watch(struct event_base *base, struct connection *connection,
                             struct channel_handlers handlers)
{
    int fd = connection_socket(connection);
    struct channel *channel = g_new(struct channel, 1);
    *channel = (struct channel){
        .connection = connection,
        .handlers = handlers,
        .readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, channel),
        .writable = event_new(base, fd, EV_WRITE, on_writable, channel),
    };
    channel_set_reading(channel, true);
    return channel;
}

struct channel *channel_open(struct event_base *base, const char *socket_path,
                             struct channel_handlers handlers, GError **error)
{
    g_autoptr(GError) failure = NULL;
    struct connection *connection = connection_open_nonblocking(socket_path, &failure);
    if (connection)
        return watch(base, connection, handlers);
    g_propagate_error(error, as_loss(failure));
    return NULL;
}

struct channel *channel_new(struct event_base *base, int socket_fd,
                            struct channel_handlers handlers)
{
    return watch(base, connection_new_nonblocking(socket_fd), handlers);
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    event_free(channel->readable);
    event_free(channel->writable);
    connection_free(channel->connection);
    g_free(channel);
}

void channel_send(struct channel *channel, const json_t *message)
{
    connection_post(channel->connection, message);
    event_add(channel->writable, NULL);
}

void channel_call(struct channel *channel, const char *method, json_t *parameters, bool more)
{
    connection_post_call(channel->connection, method, parameters, more);
    event_add(channel->writable, NULL);
}

void channel_set_reading(struct channel *channel, bool reading)
{
    if (reading)
        event_add(channel->readable, NULL);
    else
        event_del(channel->readable);
}
