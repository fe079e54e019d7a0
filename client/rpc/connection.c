#include "client/rpc/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "build_config.h"
#include "proto/wire.h"

enum {
    READ_BYTES = 256 << 10,
    MAX_REPLY_BYTES = 1 << 30,
};

struct connection {
    int fd;
    bool is_nonblocking;
    int *passed_fd; /* where to put a descriptor that arrives; NULL to refuse one */

    GString *unsent; /* NULL when empty, since one call can take many megabytes */
    size_t sent;     /* how much of it has been written */

    /* buffer[start, end) has been read from the socket and not yet handed out. */
    char *buffer;
    size_t capacity;
    size_t start;
    size_t end;
    size_t searched; /* this many bytes from `start` are known to hold no NUL */
};

GQuark connection_error_quark(void)
{
    return g_quark_from_static_string("auxtrace-connection-error");
}

const char *connection_default_path(void)
{
    const char *from_environment = g_getenv("AUXTRACE_SOCKET");
    return from_environment && *from_environment ? from_environment : AUXTRACE_DEFAULT_SOCKET;
}

static struct connection *open_socket(const char *socket_path, bool is_nonblocking, GError **error)
{
    struct sockaddr_un address;
    if (!wire_socket_address(socket_path, &address, error))
        return NULL;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (is_nonblocking ? SOCK_NONBLOCK : 0), 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return is_nonblocking ? connection_new_nonblocking(fd) : connection_new(fd);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause),
                "cannot reach the daemon at %s: %s", socket_path, g_strerror(cause));
    return NULL;
}

struct connection *connection_open(const char *socket_path, GError **error)
{
    return open_socket(socket_path, false, error);
}

struct connection *connection_open_nonblocking(const char *socket_path, GError **error)
{
    return open_socket(socket_path, true, error);
}

struct connection *connection_new(int socket_fd)
{
    struct connection *connection = g_new0(struct connection, 1);
    connection->fd = socket_fd;
    connection->capacity = 2 * (size_t)READ_BYTES;
    connection->buffer = g_malloc(connection->capacity);
    return connection;
}

struct connection *connection_new_nonblocking(int socket_fd)
{
    fcntl(socket_fd, F_SETFL, fcntl(socket_fd, F_GETFL) | O_NONBLOCK);
    struct connection *connection = connection_new(socket_fd);
    connection->is_nonblocking = true;
    return connection;
}

static void drop_unsent(struct connection *connection)
{
    if (connection->unsent)
        g_string_free(g_steal_pointer(&connection->unsent), true);
    connection->sent = 0;
}

void connection_free(struct connection *connection)
{
    if (!connection)
        return;
    close(connection->fd);
    drop_unsent(connection);
    g_free(connection->buffer);
    g_free(connection);
}

int connection_socket(const struct connection *connection)
{
    return connection->fd;
}

void connection_interrupt(struct connection *connection)
{
    shutdown(connection->fd, SHUT_RDWR);
}

static ssize_t send_some(int fd, const char *bytes, size_t length, const int *fds, size_t fd_count)
{
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(WIRE_MAX_FDS * sizeof(int))];
    } control = {.bytes = {0}};
    struct iovec vector = {.iov_base = (void *)bytes, .iov_len = length};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    if (fd_count > 0) {
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(fd_count * sizeof *fds);
        memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof *fds);
    }
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));
}

void connection_post(struct connection *connection, const json_t *message)
{
    if (!connection->unsent)
        connection->unsent = g_string_new(NULL);
    wire_append(connection->unsent, message);
    g_string_append_c(connection->unsent, '\0');
}

void connection_post_call(struct connection *connection, const char *method, json_t *parameters,
                          bool more)
{
    g_autoptr(json_t) call = wire_call(method, parameters, more);
    g_assert(call);
    connection_post(connection, call);
}

bool connection_has_unsent(const struct connection *connection)
{
    return connection->unsent != NULL;
}

static bool write_passing(struct connection *connection, const int *fds, size_t fd_count,
                          GError **error)
{
    const GString *unsent = connection->unsent;
    if (!unsent)
        return true;
    ssize_t sent = send_some(connection->fd, unsent->str + connection->sent,
                             unsent->len - connection->sent, fds, fd_count);
    int cause = sent < 0 ? errno : 0;
    if (cause == EAGAIN && connection->is_nonblocking)
        return true;
    connection->sent += MAX(sent, 0);
    if (cause != 0 || connection->sent == unsent->len)
        drop_unsent(connection);
    /* A daemon that hung up may have said why, which the next read will show. */
    if (cause == 0 || cause == EPIPE || cause == ECONNRESET)
        return true;
    int code = CONNECTION_ERROR_LOST;
    if (fd_count > 0 && (cause == EPERM || cause == EBADF))
        code = cause == EPERM ? CONNECTION_ERROR_NO_DESCRIPTOR : CONNECTION_ERROR_BAD_INPUT;
    g_set_error(error, CONNECTION_ERROR, code, "cannot write to the daemon: %s", g_strerror(cause));
    return false;
}

bool connection_write(struct connection *connection, GError **error)
{
    return write_passing(connection, NULL, 0, error);
}

static void make_room(struct connection *connection)
{
    if (connection->start == connection->end)
        connection->start = connection->end = 0;
    if (connection->capacity - connection->end >= READ_BYTES)
        return;
    connection->end -= connection->start;
    memmove(connection->buffer, connection->buffer + connection->start, connection->end);
    connection->start = 0;
    if (connection->end > connection->capacity / 4) {
        connection->capacity *= 2;
        connection->buffer = g_realloc(connection->buffer, connection->capacity);
    }
}

static ssize_t receive_some(int fd, struct iovec room, int *passed_fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &room, .msg_iovlen = 1};
    /* The kernel closes the descriptors that there is no room for. */
    if (passed_fd && *passed_fd < 0) {
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_LEN(sizeof(int));
    }
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    if (passed_fd && got > 0 && control.header.cmsg_len == CMSG_LEN(sizeof(int)) &&
        control.header.cmsg_level == SOL_SOCKET && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(passed_fd, control.bytes + CMSG_LEN(0), sizeof(int));
    return got;
}

bool connection_read(struct connection *connection, GError **error)
{
    if (connection->end - connection->start > MAX_REPLY_BYTES) {
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                    "the daemon sent a reply of more than %d MiB", MAX_REPLY_BYTES >> 20);
        return false;
    }
    make_room(connection);
    struct iovec room = {connection->buffer + connection->end, READ_BYTES};
    ssize_t got = receive_some(connection->fd, room, connection->passed_fd);
    if (got > 0) {
        connection->end += got;
        return true;
    }
    if (got < 0 && errno == EAGAIN && connection->is_nonblocking)
        return true;
    if (got == 0 || errno == ECONNRESET)
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the daemon closed the connection");
    else
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "cannot read from the daemon: %s", g_strerror(errno));
    return false;
}

const char *connection_take(struct connection *connection, size_t *length)
{
    const char *message = connection->buffer + connection->start;
    size_t available = connection->end - connection->start;
    const char *terminator =
        memchr(message + connection->searched, '\0', available - connection->searched);
    connection->searched = terminator ? 0 : available;
    if (!terminator)
        return NULL;
    *length = terminator - message;
    connection->start += *length + 1;
    return message;
}

void *connection_keep_taken(struct connection *connection)
{
    char *taken = connection->buffer;
    connection->end -= connection->start;
    connection->capacity = connection->end + 2 * (size_t)READ_BYTES;
    connection->buffer =
        memcpy(g_malloc(connection->capacity), taken + connection->start, connection->end);
    connection->start = 0;
    return taken;
}

static enum connection_error refusal_code(const char *name, const char *field)
{
    if (g_str_equal(name, WIRE_INTERFACE ".BadInput"))
        return CONNECTION_ERROR_BAD_INPUT;
    if (g_str_equal(name, WIRE_INTERFACE ".LimitExceeded"))
        return CONNECTION_ERROR_LIMIT;
    if (g_str_equal(name, WIRE_INTERFACE ".NoSuchImage"))
        return CONNECTION_ERROR_NO_SUCH_IMAGE;
    if (g_str_equal(name, WIRE_INTERFACE ".NeedsHistory"))
        return CONNECTION_ERROR_NEEDS_HISTORY;
    if (g_str_equal(name, WIRE_INTERFACE ".NoSuchCapture"))
        return CONNECTION_ERROR_NO_SUCH_CAPTURE;
    if (field && g_str_has_suffix(field, ".fd"))
        return CONNECTION_ERROR_NO_DESCRIPTOR;
    return CONNECTION_ERROR_REFUSED;
}

static void set_refusal(const char *name, json_t *parameters, GError **error)
{
    const char *message = json_string_value(json_object_get(parameters, "message"));
    const char *field = json_string_value(json_object_get(parameters, "field"));
    int code = refusal_code(name, field);
    if (!message)
        g_set_error(error, CONNECTION_ERROR, code, "the daemon answered %s", name);
    else if (field && !strstr(message, field) && code != CONNECTION_ERROR_NEEDS_HISTORY)
        g_set_error(error, CONNECTION_ERROR, code, "%s: %s", field, message);
    else
        g_set_error_literal(error, CONNECTION_ERROR, code, message);
}

json_t *connection_parse_reply(const char *message, bool *continues, GError **error)
{
    g_autoptr(json_t) reply = json_loads(message, 0, NULL);
    if (!json_is_object(reply)) {
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                    "the reply is not Varlink: is this the socket of auxtraced?");
        return NULL;
    }
    json_t *parameters = json_object_get(reply, "parameters");
    const char *refusal = json_string_value(json_object_get(reply, "error"));
    if (refusal) {
        set_refusal(refusal, parameters, error);
        return NULL;
    }
    *continues = json_is_true(json_object_get(reply, "continues"));
    return json_is_object(parameters) ? json_incref(parameters) : json_object();
}

/* The descriptors travel with the first bytes. */
static bool write_all(struct connection *connection, const int *fds, size_t fd_count,
                      GError **error)
{
    bool is_good = write_passing(connection, fds, fd_count, error);
    while (is_good && connection_has_unsent(connection))
        is_good = connection_write(connection, error);
    return is_good;
}

bool connection_send_call(struct connection *connection, const char *method, json_t *parameters,
                          bool more, GError **error)
{
    connection_post_call(connection, method, parameters, more);
    return write_all(connection, NULL, 0, error);
}

const char *connection_receive(struct connection *connection, size_t *length, GError **error)
{
    for (;;) {
        const char *message = connection_take(connection, length);
        if (message || !connection_read(connection, error))
            return message;
    }
}

const char *connection_receive_passed(struct connection *connection, size_t *length, int *fd,
                                      GError **error)
{
    *fd = -1;
    connection->passed_fd = fd;
    const char *message = connection_receive(connection, length, error);
    connection->passed_fd = NULL;
    return message;
}

json_t *connection_call(struct connection *connection, const char *method, json_t *parameters,
                        GError **error)
{
    return connection_call_passing(connection, method, parameters, NULL, 0, error);
}

json_t *connection_call_passing(struct connection *connection, const char *method,
                                json_t *parameters, const int *fds, size_t fd_count, GError **error)
{
    g_assert(fd_count <= WIRE_MAX_FDS);
    connection_post_call(connection, method, parameters, false);
    if (!write_all(connection, fds, fd_count, error))
        return NULL;
    size_t length = 0;
    const char *message = connection_receive(connection, &length, error);
    bool continues = false;
    return message ? connection_parse_reply(message, &continues, error) : NULL;
}

bool connection_wait(struct connection *connection, int output_fd)
{
    if (connection->start < connection->end)
        return true;
    struct pollfd watched[] = {{.fd = connection->fd, .events = POLLIN}, {.fd = output_fd}};
    TEMP_FAILURE_RETRY(poll(watched, G_N_ELEMENTS(watched), -1));
    return !(watched[1].revents & (POLLERR | POLLHUP));
}
