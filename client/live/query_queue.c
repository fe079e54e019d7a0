#include "client/live/query_queue.h"

#include "proto/wire.h"

enum {
    PATIENCE_SECONDS = 60
};

struct query_queue {
    struct event_base *base;
    const char *socket_path; /* NULL for a private daemon */
    struct channel *channel;
    GQueue waiting; /* of struct waiter */
    struct event *deadline;
    bool is_answering;
    struct channel *retired; /* it is freed when the handler returns */
    GError *failure;         /* why connecting failed, until the waiters have been told */
};

struct waiter {
    reply_handler handler;
    void *user_data;
};

static void answer(struct waiter *waiter, struct reply reply)
{
    waiter->handler(&reply, waiter->user_data);
    g_free(waiter);
}

static void on_lost(const GError *error, void *user_data)
{
    struct query_queue *queries = user_data;
    channel_free(g_steal_pointer(&queries->channel));
    event_del(queries->deadline);
    /* A handler may start another query, which must not fail with these. */
    GQueue failed = queries->waiting;
    g_queue_init(&queries->waiting);
    while (failed.length > 0)
        answer(g_queue_pop_head(&failed), (struct reply){.error = error});
}

static void on_deadline(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct query_queue *queries = user_data;
    g_autoptr(GError) error = g_steal_pointer(&queries->failure);
    if (!error)
        g_set_error(&error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the daemon gave no answer for %d seconds", PATIENCE_SECONDS);
    on_lost(error, queries);
}

static void restart_deadline(struct query_queue *queries)
{
    if (queries->waiting.length > 0 && queries->socket_path)
        event_add(queries->deadline, &(struct timeval){.tv_sec = PATIENCE_SECONDS});
    else
        event_del(queries->deadline);
}

static bool on_message(const char *message, size_t length, void *user_data)
{
    struct query_queue *queries = user_data;
    struct waiter *waiter = g_queue_pop_head(&queries->waiting);
    restart_deadline(queries);
    /* A daemon that refuses a connection sends a message that may have no waiter. */
    queries->is_answering = true;
    if (waiter)
        answer(waiter, (struct reply){.message = message, .length = length});
    queries->is_answering = false;
    if (!queries->retired)
        return true;
    channel_free(g_steal_pointer(&queries->retired));
    return false;
}

static struct channel_handlers handlers_of(struct query_queue *queries)
{
    return (struct channel_handlers){.message = on_message, .lost = on_lost, .user_data = queries};
}

struct query_queue *query_queue_new(struct event_base *base, const char *socket_path)
{
    struct query_queue *queries = g_new0(struct query_queue, 1);
    queries->base = base;
    queries->socket_path = socket_path;
    queries->deadline = evtimer_new(base, on_deadline, queries);
    return queries;
}

struct query_queue *query_queue_adopt(struct event_base *base, int socket_fd)
{
    struct query_queue *queries = query_queue_new(base, NULL);
    queries->channel = channel_new(base, socket_fd, handlers_of(queries));
    return queries;
}

void query_queue_free(struct query_queue *queries)
{
    if (!queries)
        return;
    g_autoptr(GError) error =
        g_error_new_literal(CONNECTION_ERROR, CONNECTION_ERROR_LOST, "auxtrace is stopping");
    on_lost(error, queries);
    event_free(queries->deadline);
    g_clear_error(&queries->failure);
    g_free(queries);
}

void query_queue_hang_up(struct query_queue *queries)
{
    if (queries->is_answering && !queries->retired)
        queries->retired = g_steal_pointer(&queries->channel);
    channel_free(g_steal_pointer(&queries->channel));
}

static void reconnect(struct query_queue *queries)
{
    if (queries->socket_path)
        queries->channel = channel_open(queries->base, queries->socket_path, handlers_of(queries),
                                        &queries->failure);
    else
        g_set_error(&queries->failure, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the private daemon has gone");
}

void query_queue_call(struct query_queue *queries, const char *method, json_t *parameters,
                      reply_handler handler, void *user_data)
{
    g_queue_push_tail(&queries->waiting,
                      g_memdup2(&(struct waiter){handler, user_data}, sizeof(struct waiter)));
    if (!queries->channel && !queries->failure)
        reconnect(queries);
    if (!queries->channel) {
        event_active(queries->deadline, EV_TIMEOUT, 0);
        return;
    }
    channel_call(queries->channel, method, parameters, false);
    if (queries->waiting.length == 1)
        restart_deadline(queries);
}
