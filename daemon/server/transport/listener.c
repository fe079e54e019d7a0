#include "daemon/server/transport/listener.h"

#include "daemon/base/log.h"
#include "daemon/server/transport/systemd.h"
#include "proto/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct timeval retry_delay = {.tv_usec = 100000};

struct listener {
    int fd;
    int spare_fd; /* given up to turn a client away when there is no other */
    char *path;   /* NULL if the socket is systemd's */
    bool is_starved;
    struct event *readable;
    struct event *retry;
    void (*on_accept)(void *user_data, int fd);
    void *user_data;
};

static int fail(GError **error, const char *path, const char *reason)
{
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED, "cannot listen on %s: %s", path, reason);
    return -1;
}

/* Returns why the path cannot be used, or NULL. */
static const char *clear_path(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) != 0)
        return NULL;
    if (!S_ISSOCK(status.st_mode))
        return "something that is not a socket is there";
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int cause = connect(probe, (const struct sockaddr *)address, sizeof *address) ? errno : 0;
    close(probe);
    if (cause == 0 || cause == EAGAIN)
        return "a running program is listening there";
    if (cause != ECONNREFUSED)
        return g_strerror(cause);
    return unlink(address->sun_path) == 0 ? NULL : g_strerror(errno);
}

static int bind_socket(const struct sockaddr_un *address, mode_t mode, GError **error)
{
    const char *obstacle = clear_path(address);
    if (obstacle)
        return fail(error, address->sun_path, obstacle);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(~mode & 0777);
    bool bound = fd >= 0 && bind(fd, (const struct sockaddr *)address, sizeof *address) == 0;
    umask(mask);
    if (bound && listen(fd, SOMAXCONN) == 0)
        return fd;
    fail(error, address->sun_path, g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static int make_socket(const char *path, mode_t mode, GError **error)
{
    struct sockaddr_un address;
    if (!wire_socket_address(path, &address, error))
        return -1;
    g_autofree char *directory = g_path_get_dirname(path);
    mkdir(directory, 0755);
    /* Else two daemons that start together could each take the other's socket for stale. */
    int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int tries = 0; lock >= 0 && tries < 100 && flock(lock, LOCK_EX | LOCK_NB) != 0; tries++)
        g_usleep(10000);
    int fd = bind_socket(&address, mode, error);
    if (lock >= 0)
        close(lock);
    return fd;
}

static int inherit_socket(int count, GError **error)
{
    int fd = count == 1 ? systemd_first_socket() : -1;
    if (fd >= 0)
        return fd;
    return fail(error, "what systemd passed", "it is not one listening Unix stream socket");
}

void listener_turn_away(int fd, const char *reason)
{
    g_autoptr(json_t) reply = json_pack("{ss s{ss}}", "error", WIRE_INTERFACE ".LimitExceeded",
                                        "parameters", "message", reason);
    char *text = json_dumps(reply, JSON_COMPACT);
    send(fd, text, strlen(text) + 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    free(text);
    close(fd);
}

/* The client would otherwise stay in the queue, and wake the loop without end. */
static bool turn_away_with_spare(struct listener *listener)
{
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        listener_turn_away(fd, "the daemon has run out of file descriptors");
    listener->spare_fd = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
    return fd >= 0;
}

static void on_readable(evutil_socket_t fd, short what G_GNUC_UNUSED, void *user_data)
{
    struct listener *listener = user_data;
    int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client >= 0) {
        listener->is_starved = false;
        listener->on_accept(listener->user_data, client);
        return;
    }
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
        return;
    if (!listener->is_starved)
        log_line(LOG_WARNING, "cannot accept connections: %s", g_strerror(errno));
    listener->is_starved = true;
    if (!turn_away_with_spare(listener)) {
        event_del(listener->readable);
        event_add(listener->retry, &retry_delay);
    }
}

static void on_retry(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *user_data)
{
    event_add(((struct listener *)user_data)->readable, NULL);
}

struct listener *listener_new(struct event_base *loop, const char *path, mode_t mode,
                              void (*on_accept)(void *user_data, int fd), void *user_data,
                              GError **error)
{
    int inherited = systemd_take_descriptors();
    int fd = inherited > 0 ? inherit_socket(inherited, error) : make_socket(path, mode, error);
    if (fd < 0)
        return NULL;
    evutil_make_socket_nonblocking(fd);
    struct listener *listener = g_new(struct listener, 1);
    *listener = (struct listener){
        .fd = fd,
        .spare_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
        .path = inherited > 0 ? NULL : g_strdup(path),
        .readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, listener),
        .retry = evtimer_new(loop, on_retry, listener),
        .on_accept = on_accept,
        .user_data = user_data,
    };
    event_add(listener->readable, NULL);
    log_line(LOG_INFO, "listening on %s", listener->path ? path : "systemd's socket");
    return listener;
}

void listener_free(struct listener *listener)
{
    event_free(listener->readable);
    event_free(listener->retry);
    if (listener->path)
        unlink(listener->path);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    close(listener->fd);
    g_free(listener->path);
    g_free(listener);
}
