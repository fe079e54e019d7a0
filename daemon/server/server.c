#include "daemon/server/server.h"

#include "daemon/base/heap.h"
#include "daemon/base/lock.h"
#include "daemon/base/log.h"
#include "daemon/image/registry.h"
#include "daemon/server/captures/clips.h"
#include "daemon/server/captures/snapshots.h"
#include "daemon/server/methods/bookmarks.h"
#include "daemon/server/methods/methods.h"
#include "daemon/server/transport/listener.h"
#include "daemon/server/transport/systemd.h"
#include "daemon/server/users.h"
#include "daemon/store/chunk_memory.h"

#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const struct timeval tick_interval = {.tv_usec = 100000};
static const struct timeval draining_tick_interval = {.tv_usec = 5000};
/* In microseconds: how long a client that reads nothing is waited for when all else is drained. */
static const int64_t last_patience = G_USEC_PER_SEC;
/* In microseconds: after this, a task no longer counts as one of the workers. */
static const int64_t task_patience = 100000;
/* In seconds: how long work that cannot be interrupted is waited for, once the drain is over. */
static const unsigned exit_patience = 5;

struct server {
    struct peer_host host; /* first, so that its pointer is the server's */
    const struct config_source *source;
    struct pool *pool;
    struct pool *short_pool; /* of one worker */
    struct pool_share *upkeep;
    struct heap_trims trims;
    struct users *users;
    struct capture_list *captures;
    struct listener *listener; /* NULL if private, or draining */
    GHashTable *peers;
    struct event *tick;
    int64_t drain_began; /* 0 until it has */
    bool is_ending;
    uint64_t watchdog_interval; /* in microseconds; 0 if there is no watchdog */
    int64_t last_watchdog;
};

static void on_call(struct call *call)
{
    methods_dispatch(((struct server *)call->peer->host)->captures, call);
}

static bool on_no_room(struct call *call)
{
    return capture_list_make_room(((struct server *)call->peer->host)->captures, call);
}

static void on_gone(struct peer *peer)
{
    struct server *server = (struct server *)peer->host;
    capture_list_forget_peer(server->captures, peer);
    bookmarks_forget_peer(server->host.bookmarks, peer);
    budget_give(peer->identity.budget, RESOURCE_CONNECTIONS, 1);
    g_hash_table_remove(server->peers, peer);
    if (g_hash_table_size(server->peers) == 0 && (server->is_ending || server->source->is_private))
        event_base_loopbreak(server->host.loop);
}

static void on_accept(void *user_data, int fd)
{
    struct server *server = user_data;
    struct identity identity;
    g_autoptr(GError) error = NULL;
    if (!users_identify(server->users, fd, server->host.config, &identity))
        listener_turn_away(fd, "the kernel does not say who is connecting");
    else if (!budget_take(identity.budget, RESOURCE_CONNECTIONS, 1, &error))
        listener_turn_away(fd, error->message);
    else
        g_hash_table_add(server->peers, peer_new(&server->host, fd, identity));
}

/* The action must not free the peer, and none of peer.h does so at once. */
static void for_each_peer(struct server *server, void (*action)(struct server *, struct peer *))
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, server->peers);
    for (void *peer = NULL; g_hash_table_iter_next(&iterator, &peer, NULL);)
        action(server, peer);
}

static void check_peer(struct server *server G_GNUC_UNUSED, struct peer *peer)
{
    peer_check(peer);
}

/* Agents go first, which closes their captures. The rest go when all is decoded and sent. */
static void drain_peer(struct server *server, struct peer *peer)
{
    bool is_served = capture_list_is_idle(server->captures) &&
                     (!peer->call || (peer->call->on_hang_up && !peer->call->is_ending)) &&
                     (send_queue_is_empty(peer->send_queue) ||
                      send_queue_stalled_for(peer->send_queue) > last_patience);
    if (server->is_ending || is_served || capture_list_is_feeding(server->captures, peer))
        peer_drop(peer);
}

static void drain(struct server *server)
{
    uint64_t limit = server->host.config->drain;
    if (!server->is_ending && limit > 0 &&
        (uint64_t)(g_get_monotonic_time() - server->drain_began) / 1000 >= limit) {
        log_line(LOG_WARNING, "not drained after [times] drain = %" PRIu64 " ms: stopping", limit);
        server->is_ending = true;
    }
    for_each_peer(server, drain_peer);
    if (g_hash_table_size(server->peers) == 0)
        event_base_loopbreak(server->host.loop);
}

/* Large replies and flows leave holes in the heap, which malloc would keep. */
static void trim_heap(void *user_data G_GNUC_UNUSED)
{
    malloc_trim(0);
    chunk_memory_trim();
}

static void do_upkeep(struct server *server, int64_t now)
{
    pool_replace_late_workers(server->pool, task_patience);
    pool_replace_late_workers(server->short_pool, task_patience);
    if (heap_trim_is_due(&server->trims, now, clock()))
        pool_run(server->upkeep, trim_heap, NULL);
}

static void on_tick(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *user_data)
{
    struct server *server = user_data;
    for_each_peer(server, check_peer);
    capture_list_tick(server->captures);
    clips_tick(server->host.clips);
    snapshots_tick(server->host.snapshots);
    if (server->drain_began)
        drain(server);
    int64_t now = g_get_monotonic_time();
    if (!server->source->is_private)
        do_upkeep(server, now);
    if (server->watchdog_interval > 0 &&
        (uint64_t)(now - server->last_watchdog) >= server->watchdog_interval / 4) {
        server->last_watchdog = now;
        systemd_notify("WATCHDOG=1");
    }
}

static void reload(struct server *server)
{
    systemd_notify("RELOADING=1\nMONOTONIC_USEC=%" PRId64, g_get_monotonic_time());
    g_autoptr(GError) error = NULL;
    struct config *config = config_load(server->source, &error);
    if (config) {
        const struct config *old = server->host.config;
        if (strcmp(config->socket, old->socket) != 0 || config->workers != old->workers ||
            config->socket_mode != old->socket_mode)
            log_line(LOG_WARNING, "socket, socket_mode and workers change only with a restart");
        config_free(server->host.config);
        server->host.config = config;
        users_set_limits(server->users, config);
        log_line(LOG_INFO, "the configuration is reloaded");
    } else {
        log_line(LOG_ERR, "%s; the old configuration stays", error->message);
    }
    systemd_notify("READY=1");
}

static void on_overdue(int number G_GNUC_UNUSED)
{
    static const char text[] = "auxtraced: a job does not end, perhaps for want of an answer from "
                               "a file system: stopping without it\n";
    ssize_t written G_GNUC_UNUSED = write(STDERR_FILENO, text, sizeof text - 1);
    _exit(EXIT_FAILURE);
}

/* An alarm, as the wait for workers goes on after the loop has ended. */
static void limit_exit(const struct server *server)
{
    uint64_t drain = server->is_ending ? 0 : server->host.config->drain;
    if (!server->is_ending && drain == 0)
        return;
    (void)signal(SIGALRM, on_overdue);
    alarm((unsigned)MIN(drain / 1000 + exit_patience, G_MAXINT));
}

static void on_signal(evutil_socket_t number, short what G_GNUC_UNUSED, void *user_data)
{
    struct server *server = user_data;
    if (number == SIGHUP) {
        reload(server);
        return;
    }
    server->is_ending = server->drain_began != 0 || server->source->is_private;
    limit_exit(server);
    if (!server->drain_began) {
        log_line(LOG_INFO, "draining");
        systemd_notify("STOPPING=1");
        server->drain_began = g_get_monotonic_time();
        g_clear_pointer(&server->listener, listener_free);
        event_add(server->tick, &draining_tick_interval);
    }
    drain(server);
}

static unsigned count_workers(const struct config *config)
{
    cpu_set_t allowed;
    if (config->workers > 0)
        return (unsigned)config->workers;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed)
                                                               : g_get_num_processors();
}

static void serve(struct server *server)
{
    server->watchdog_interval = systemd_watchdog_interval();
    if (server->listener)
        systemd_notify("READY=1");
    lock_rank_enter(LOCK_EVENT_LOOP);
    if (server->listener || g_hash_table_size(server->peers) > 0)
        event_base_dispatch(server->host.loop);
    lock_rank_leave(LOCK_EVENT_LOOP);
}

/* Workers and the loop's letters hand work to each other, and some of it adds clips. */
static void finish_work(struct server *server)
{
    do {
        capture_list_abandon(server->captures);
        pool_wait_until_idle(server->short_pool);
        pool_wait_until_idle(server->pool);
    } while (mailbox_empty_out(server->host.mailbox));
}

bool server_run(struct config *config, const struct config_source *source, const int *sockets,
                size_t socket_count, GError **error)
{
    struct event_base *loop = event_base_new();
    struct pool *pool = pool_new(count_workers(config));
    struct pool *short_pool = pool_new(1);
    struct server server = {
        .host = {loop, mailbox_new(loop), config, on_call, on_no_room, on_gone,
                 pool_add_share(short_pool)},
        .source = source,
        .pool = pool,
        .short_pool = short_pool,
        .upkeep = pool_add_share(pool),
        .trims.last = g_get_monotonic_time(),
        .users = users_new(pool),
        .captures = capture_list_new(&server.host),
        .peers = g_hash_table_new(NULL, NULL),
        .tick = event_new(loop, -1, EV_PERSIST, on_tick, &server),
    };
    server.host.bookmarks = bookmarks_new(server.captures);
    server.host.clips = clips_new(&server.host, server.captures);
    server.host.snapshots = snapshots_new(&server.host, server.captures);
    users_set_limits(server.users, config);
    event_add(server.tick, &tick_interval);
    struct event *signals[] = {
        evsignal_new(loop, SIGTERM, on_signal, &server),
        evsignal_new(loop, SIGINT, on_signal, &server),
        evsignal_new(loop, SIGHUP, on_signal, &server),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        event_add(signals[i], NULL);

    for (size_t i = 0; i < socket_count; i++)
        on_accept(&server, sockets[i]);
    if (socket_count == 0)
        server.listener = listener_new(loop, config->socket, (mode_t)config->socket_mode, on_accept,
                                       &server, error);
    bool started = socket_count > 0 || server.listener;
    serve(&server);
    if (source->exits_at_once)
        _exit(EXIT_SUCCESS);

    finish_work(&server);
    pool_free(short_pool);
    pool_free(pool);
    mailbox_free(server.host.mailbox);
    bookmarks_free(server.host.bookmarks);
    clips_free(server.host.clips);
    snapshots_free(server.host.snapshots);
    capture_list_free(server.captures);
    registry_forget_keys();
    users_free(server.users);
    g_hash_table_unref(server.peers);
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        event_free(signals[i]);
    event_free(server.tick);
    event_base_free(loop);
    config_free(server.host.config);
    return started;
}
