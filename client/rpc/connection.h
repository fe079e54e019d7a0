/*
 * The client's one Varlink connection. Varlink is JSON messages over a Unix socket, each ended by a
 * NUL.
 *
 * A connection has a buffer in each direction, and four steps move messages through them:
 * connection_post(), connection_write(), connection_read() and connection_take(). The blocking
 * calls run those steps until they have an answer. An event loop makes the connection non-blocking,
 * and runs each step when the socket is ready for it, as live/channel.h does.
 *
 * One thread at a time may use a connection, except that any thread may call
 * connection_interrupt().
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

#define CONNECTION_ERROR connection_error_quark()
GQuark connection_error_quark(void);

/* The positive codes equal those of the public enum auxtrace_result. */
enum connection_error {
    CONNECTION_ERROR_LOST = 2,
    CONNECTION_ERROR_PROTOCOL,
    /*
     * The rest are errors that the daemon replied with. The connection is still usable after them.
     */
    CONNECTION_ERROR_BAD_INPUT,
    CONNECTION_ERROR_LIMIT,
    CONNECTION_ERROR_NO_SUCH_IMAGE,
    CONNECTION_ERROR_REFUSED,
    CONNECTION_ERROR_NO_DESCRIPTOR = -1,
    CONNECTION_ERROR_NEEDS_HISTORY = -2,
    CONNECTION_ERROR_NO_SUCH_CAPTURE = -3,
};

struct connection;

/* $AUXTRACE_SOCKET, or else the socket that the daemon has by default. */
const char *connection_default_path(void);

/* The errors of these two are in G_FILE_ERROR's domain. */
struct connection *connection_open(const char *socket_path, GError **error);
struct connection *connection_open_nonblocking(const char *socket_path, GError **error);

/* These two take ownership of a connected, blocking socket. The second makes it non-blocking. */
struct connection *connection_new(int socket_fd);
struct connection *connection_new_nonblocking(int socket_fd);

void connection_free(struct connection *connection);

int connection_socket(const struct connection *connection);

/* Hangs up, which makes a call that is blocked in another thread fail. */
void connection_interrupt(struct connection *connection);

/*
 * Returns a reply's parameters for the caller to release, or else sets the error that it carries.
 */
json_t *connection_parse_reply(const char *message, bool *continues, GError **error);

/*
 * The four steps. On a non-blocking connection, a step that would block succeeds and does nothing.
 */

/* These two queue a message for sending. They borrow the JSON. */
void connection_post(struct connection *connection, const json_t *message);
void connection_post_call(struct connection *connection, const char *method, json_t *parameters,
                          bool more);

/* Writes some of what is queued. After a failure, the rest is discarded. */
bool connection_write(struct connection *connection, GError **error);
bool connection_has_unsent(const struct connection *connection);

/* Reads from the socket once. */
bool connection_read(struct connection *connection, GError **error);

/*
 * Returns the next complete message, or NULL. It ends with a NUL, and is valid until the next read.
 */
const char *connection_take(struct connection *connection, size_t *length);

/* Makes the messages that have been taken valid until the caller frees the memory returned. */
void *connection_keep_taken(struct connection *connection);

/* The blocking calls. Each borrows the parameters. */

/*
 * Calls one of the daemon's methods, and returns the reply's parameters for the caller to release.
 */
json_t *connection_call(struct connection *connection, const char *method, json_t *parameters,
                        GError **error);

/* The same, with up to WIRE_MAX_FDS descriptors. */
json_t *connection_call_passing(struct connection *connection, const char *method,
                                json_t *parameters, const int *fds, size_t fd_count,
                                GError **error);

/* Sends a call and leaves its replies to connection_receive(). With `more`, there may be many. */
bool connection_send_call(struct connection *connection, const char *method, json_t *parameters,
                          bool more, GError **error);

/* Waits for the next message, and gives it as connection_take() does. */
const char *connection_receive(struct connection *connection, size_t *length, GError **error);

/* The same. Even if it fails, *fd is a descriptor that came, for the caller to close, or -1. */
const char *connection_receive_passed(struct connection *connection, size_t *length, int *fd,
                                      GError **error);

/* Waits until there is something to receive. False if the reader of output_fd closes its end. */
bool connection_wait(struct connection *connection, int output_fd);
