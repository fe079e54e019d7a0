/*
 * A blocking Varlink connection to the daemon. One thread at a time may use it, except that any
 * thread may call connection_interrupt().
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
    /* The rest are the daemon's refusals, after which the connection is still good. */
    CONNECTION_ERROR_BAD_INPUT,
    CONNECTION_ERROR_LIMIT,
    CONNECTION_ERROR_NO_SUCH_IMAGE,
    CONNECTION_ERROR_REFUSED,
    CONNECTION_ERROR_NO_DESCRIPTOR = -1,
    CONNECTION_ERROR_NEEDS_HISTORY = -2,
};

struct connection;

/* $AUXTRACE_SOCKET, or else the socket that the daemon has by default. */
const char *connection_default_path(void);

/* The error is in G_FILE_ERROR's domain. */
struct connection *connection_open(const char *socket_path, GError **error);
/* Takes the connected socket. */
struct connection *connection_new(int socket_fd);
void connection_free(struct connection *connection);

int connection_socket(const struct connection *connection);

/* Hangs up, which makes a call that is blocked in another thread fail. */
void connection_interrupt(struct connection *connection);

/*
 * Calls a method of the daemon's interface, and returns the reply's parameters for the caller to
 * release. Borrows the parameters.
 */
json_t *connection_call(struct connection *connection, const char *method, json_t *parameters,
                        GError **error);

/* The same, with up to WIRE_MAX_FDS descriptors. */
json_t *connection_call_passing(struct connection *connection, const char *method,
                                json_t *parameters, const int *fds, size_t fd_count,
                                GError **error);

/* Starts a call with many replies, which connection_receive() then yields. */
bool connection_call_more(struct connection *connection, const char *method, json_t *parameters,
                          GError **error);

/* The next message, ended by NUL and valid until the next use of the connection. */
const char *connection_receive(struct connection *connection, size_t *length, GError **error);

/* A message's parameters, for the caller to release; or the error that the message carries. */
json_t *connection_parse_reply(const char *message, bool *continues, GError **error);

/* Waits until there is something to receive. False if the reader of output_fd left first. */
bool connection_wait(struct connection *connection, int output_fd);
