#include "client/live/live.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "client/session/history.h"
#include "proto/wire.h"

static const double least_seconds = 0.01;

static void on_signal(int number G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct live *live = user_data;
    if (live->on_stop)
        live->on_stop(live->user_data);
    else
        event_base_loopbreak(live->base);
}

static void catch_signals(struct live *live)
{
    static const int numbers[G_N_ELEMENTS(live->signals)] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        if (numbers[i] == SIGHUP && inherited.sa_handler == SIG_IGN)
            continue; /* as under nohup */
        live->signals[i] = evsignal_new(live->base, numbers[i], on_signal, live);
        event_add(live->signals[i], NULL);
    }
}

/* Takes ownership of the socket. If it is -1, errno says why. */
static bool adopt(struct live *live, struct query_queue **queries, int fd, GError **error)
{
    if (fd >= 0)
        *queries = query_queue_adopt(live->base, fd);
    else
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot make a socket for queries: %s", g_strerror(errno));
    return fd >= 0;
}

static int copy_socket(const struct connection *connection)
{
    return fcntl(connection_socket(connection), F_DUPFD_CLOEXEC, 0);
}

/* Views last only as long as the session's connection, so these queues do not reconnect. */
static bool connect_to_session(struct live *live, GError **error)
{
    const struct options *options = live->options;
    struct session *session = live->session = session_open(options, error);
    if (!session || !history_open_views(session, true, error))
        return false;
    json_decref(live->selection);
    live->selection = session_selection(session);

    struct connection *second =
        options->input ? session->pushes
                       : connection_open(options->socket ?: connection_default_path(), error);
    bool is_connected = second &&
                        adopt(live, &live->queries, copy_socket(session->queries), error) &&
                        adopt(live, &live->slow_queries, copy_socket(second), error);
    if (!options->input)
        connection_free(second);
    return is_connected;
}

static bool connect_to_daemon(struct live *live, GError **error)
{
    struct sockaddr_un address;
    live->socket_path = live->options->socket ?: connection_default_path();
    live->queries = query_queue_new(live->base, live->socket_path);
    live->slow_queries = query_queue_new(live->base, live->socket_path);
    return wire_socket_address(live->socket_path, &address, error);
}

/* Without a running daemon, every capture is closed, and so has no bookmarks. */
struct query_queue *live_borrow_queue(struct live *live)
{
    if (!live->socket_path)
        return live->slow_queries;
    struct query_queue *queries =
        g_queue_pop_head(&live->spare_queues) ?: query_queue_new(live->base, live->socket_path);
    g_queue_push_tail(&live->lent_queues, queries);
    return queries;
}

void live_return_queue(struct live *live, struct query_queue *queries)
{
    if (!g_queue_remove(&live->lent_queues, queries))
        return;
    query_queue_hang_up(queries);
    g_queue_push_tail(&live->spare_queues, queries);
}

void live_hang_up(struct live *live)
{
    query_queue_free(g_steal_pointer(&live->queries));
    query_queue_free(g_steal_pointer(&live->slow_queries));
    while (live->lent_queues.length + live->spare_queues.length > 0)
        query_queue_free(g_queue_pop_head(&live->lent_queues)
                             ?: g_queue_pop_head(&live->spare_queues));
}

/* Fails if a private daemon did not end well. */
static bool clear(struct live *live, GError **error)
{
    live_hang_up(live);

    for (size_t i = 0; i < G_N_ELEMENTS(live->signals); i++)
        g_clear_pointer(&live->signals[i], event_free);
    event_base_free(live->base);
    json_decref(live->selection);
    return !live->session || session_close(live->session, error);
}

bool live_run(const struct options *options,
              bool (*body)(struct live *live, struct output *output, GError **error),
              struct output *output, GError **error)
{
    struct live live = {.options = options, .base = event_base_new()};
    if (!live.base) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED, "cannot make an event loop");
        return false;
    }
    live.selection = session_selection(&(struct session){
        .options = options, .captures = options->captures, .filter = options->filter});
    bool succeeded = (options->input || history_option(options) ? connect_to_session
                                                                : connect_to_daemon)(&live, error);
    if (succeeded) {
        catch_signals(&live);
        succeeded = body(&live, output, error);
    }
    return clear(&live, succeeded ? error : NULL) && succeeded;
}

bool live_parse_seconds(const char *name, const char *text, double most, double *value,
                        GError **error)
{
    if (!text)
        return true;
    char *end = NULL;
    *value = g_ascii_strtod(text, &end);
    if (!*end && *value >= least_seconds && *value <= most)
        return true;
    return OPTIONS_REFUSE(error, "%s: '%s' is not a number of seconds from %g to %g", name, text,
                          least_seconds, most);
}

static struct timeval interval_of(double seconds)
{
    int64_t micros = (int64_t)(MAX(seconds, 0) * G_USEC_PER_SEC);
    return (struct timeval){micros / G_USEC_PER_SEC, micros % G_USEC_PER_SEC};
}

void live_set_timer(struct event *timer, double seconds)
{
    struct timeval delay = interval_of(seconds);
    event_add(timer, &delay);
}

void live_end_after(struct live *live, double seconds)
{
    struct timeval delay = interval_of(seconds);
    event_base_loopexit(live->base, &delay);
}

double live_now(void)
{
    return (double)g_get_monotonic_time() / G_USEC_PER_SEC;
}
