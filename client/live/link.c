#include "client/live/link.h"

#include "proto/wire.h"

enum {
    PATIENCE_SECONDS = 60,
    LONGEST_REFUSAL = 16 << 10,
};

struct link {
    struct event_base *base;
    const char *socket_path; /* NULL for a private daemon */
    Channel *channel;
    GQueue waiting; /* of struct waiter */
    struct event *deadline;
    GError *failure; /* of the last attempt to connect, until those who wait have been told */
};

struct waiter {
    reply_handler handler;
    void *context;
};

static void answer(struct waiter *waiter, struct reply reply)
{
    waiter->handler(&reply, waiter->context);
    g_free(waiter);
}

static void on_lost(const GError *error, void *context)
{
    Link *link = context;
    channel_free(g_steal_pointer(&link->channel));
    event_del(link->deadline);
    /* A handler may call again. */
    GQueue failed = link->waiting;
    g_queue_init(&link->waiting);
    while (failed.length > 0)
        answer(g_queue_pop_head(&failed), (struct reply){.error = error});
}

static void on_deadline(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *context)
{
    Link *link = context;
    g_autoptr(GError) error = g_steal_pointer(&link->failure);
    if (!error)
        g_set_error(&error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the daemon gave no answer for %d seconds", PATIENCE_SECONDS);
    on_lost(error, link);
}

static void restart_deadline(Link *link)
{
    if (link->waiting.length > 0 && link->socket_path)
        event_add(link->deadline, &(struct timeval){.tv_sec = PATIENCE_SECONDS});
    else
        event_del(link->deadline);
}

static bool on_message(const char *message, size_t length, void *context)
{
    Link *link = context;
    struct waiter *waiter = g_queue_pop_head(&link->waiting);
    restart_deadline(link);
    /* A daemon that turns a connection away says why without being asked. */
    if (waiter)
        answer(waiter, (struct reply){.message = message, .length = length});
    return true;
}

static struct channel_handlers handlers_of(Link *link)
{
    return (struct channel_handlers){.message = on_message, .lost = on_lost, .context = link};
}

Link *link_new(struct event_base *base, const char *socket_path)
{
    Link *link = g_new0(Link, 1);
    link->base = base;
    link->socket_path = socket_path;
    link->deadline = evtimer_new(base, on_deadline, link);
    return link;
}

Link *link_adopt(struct event_base *base, int socket_fd)
{
    Link *link = link_new(base, NULL);
    link->channel = channel_new(base, socket_fd, handlers_of(link));
    return link;
}

void link_free(Link *link)
{
    if (!link)
        return;
    g_autoptr(GError) error =
        g_error_new_literal(CONNECTION_ERROR, CONNECTION_ERROR_LOST, "auxtrace is stopping");
    on_lost(error, link);
    event_free(link->deadline);
    g_clear_error(&link->failure);
    g_free(link);
}

static void reconnect(Link *link)
{
    if (link->socket_path)
        link->channel =
            channel_open(link->base, link->socket_path, handlers_of(link), &link->failure);
    else
        g_set_error(&link->failure, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the private daemon has gone");
}

void link_call(Link *link, const char *method, json_t *parameters, reply_handler handler,
               void *context)
{
    g_queue_push_tail(&link->waiting,
                      g_memdup2(&(struct waiter){handler, context}, sizeof(struct waiter)));
    if (!link->channel && !link->failure)
        reconnect(link);
    if (!link->channel) {
        event_active(link->deadline, EV_TIMEOUT, 0);
        return;
    }
    channel_call(link->channel, method, parameters, false);
    if (link->waiting.length == 1)
        restart_deadline(link);
}

json_t *reply_parse(const struct reply *reply, GError **error)
{
    bool continues = false;
    if (reply->message)
        return connection_parse_reply(reply->message, &continues, error);
    g_propagate_error(error, g_error_copy(reply->error));
    return NULL;
}

bool reply_lacks_capture(const struct reply *reply)
{
    if (!reply->message || reply->length > LONGEST_REFUSAL)
        return false;
    g_autoptr(json_t) parsed = json_loads(reply->message, 0, NULL);
    const char *name = json_string_value(json_object_get(parsed, "error"));
    return g_strcmp0(name, WIRE_INTERFACE ".NoSuchCapture") == 0;
}

bool reply_succeeded(const struct reply *reply, GError **error)
{
    if (reply->length > LONGEST_REFUSAL)
        return true;
    g_autoptr(json_t) parameters = reply_parse(reply, error);
    return parameters != NULL;
}
