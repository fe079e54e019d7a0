#include "client/rpc/connection.h"

#include <errno.h>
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
    /* buffer[start, end) has been read from the socket and not yet handed out. */
    char *buffer;
    size_t capacity;
    size_t start;
    size_t end;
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

struct connection *connection_open(const char *socket_path, GError **error)
{
    struct sockaddr_un address;
    if (!wire_socket_address(socket_path, &address, error))
        return NULL;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return connection_new(fd);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause),
                "cannot reach the daemon at %s: %s", socket_path, g_strerror(cause));
    return NULL;
}

struct connection *connection_new(int socket_fd)
{
    struct connection *connection = g_new0(struct connection, 1);
    connection->fd = socket_fd;
    connection->capacity = 2 * (size_t)READ_BYTES;
    connection->buffer = g_malloc(connection->capacity);
    return connection;
}

void connection_free(struct connection *connection)
{
    if (!connection)
        return;
    close(connection->fd);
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

static bool send_all(int fd, const char *bytes, size_t length, const int *fds, size_t fd_count,
                     GError **error)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent = send_some(fd, bytes + done, length - done, fds, done == 0 ? fd_count : 0);
        if (sent >= 0) {
            done += sent;
            continue;
        }
        /* A daemon that hung up may have said why: leave it to the read of the reply. */
        if (errno == EPIPE || errno == ECONNRESET)
            return true;
        int code = CONNECTION_ERROR_LOST;
        if (done == 0 && fd_count > 0 && (errno == EPERM || errno == EBADF))
            code = errno == EPERM ? CONNECTION_ERROR_NO_DESCRIPTOR : CONNECTION_ERROR_BAD_INPUT;
        g_set_error(error, CONNECTION_ERROR, code, "cannot write to the daemon: %s",
                    g_strerror(errno));
        return false;
    }
    return true;
}

static bool send_call(struct connection *connection, const char *method, json_t *parameters,
                      bool more, const int *fds, size_t fd_count, GError **error)
{
    g_autoptr(json_t) call = wire_call(method, parameters, more);
    char *text = json_dumps(call, JSON_COMPACT);
    g_assert(text);
    bool sent = send_all(connection->fd, text, strlen(text) + 1, fds, fd_count, error);
    free(text);
    return sent;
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
    if (!send_call(connection, method, parameters, false, fds, fd_count, error))
        return NULL;
    size_t length = 0;
    const char *message = connection_receive(connection, &length, error);
    bool continues = false;
    return message ? connection_parse_reply(message, &continues, error) : NULL;
}

bool connection_call_more(struct connection *connection, const char *method, json_t *parameters,
                          GError **error)
{
    return send_call(connection, method, parameters, true, NULL, 0, error);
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

static bool read_more(struct connection *connection, GError **error)
{
    if (connection->end - connection->start > MAX_REPLY_BYTES) {
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                    "the daemon sent a reply of more than %d MiB", MAX_REPLY_BYTES >> 20);
        return false;
    }
    make_room(connection);
    ssize_t got =
        TEMP_FAILURE_RETRY(read(connection->fd, connection->buffer + connection->end, READ_BYTES));
    if (got > 0) {
        connection->end += got;
        return true;
    }
    if (got == 0 || errno == ECONNRESET)
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the daemon closed the connection");
    else
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "cannot read from the daemon: %s", g_strerror(errno));
    return false;
}

const char *connection_receive(struct connection *connection, size_t *length, GError **error)
{
    size_t searched = 0;
    for (;;) {
        const char *message = connection->buffer + connection->start;
        size_t available = connection->end - connection->start;
        const char *terminator = memchr(message + searched, '\0', available - searched);
        if (terminator) {
            *length = terminator - message;
            connection->start += *length + 1;
            return message;
        }
        searched = available;
        if (!read_more(connection, error))
            return NULL;
    }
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

bool connection_wait(struct connection *connection, int output_fd)
{
    if (connection->start < connection->end)
        return true;
    struct pollfd watched[] = {{.fd = connection->fd, .events = POLLIN}, {.fd = output_fd}};
    TEMP_FAILURE_RETRY(poll(watched, G_N_ELEMENTS(watched), -1));
    return !(watched[1].revents & (POLLERR | POLLHUP));
}
