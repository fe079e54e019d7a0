/* What both ends of the socket agree on, and helpers for its JSON. Any thread may call. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/un.h>

#define WIRE_INTERFACE "org.auxtrace"

/* The most descriptors that one call may carry. */
#define WIRE_MAX_FDS 8

/* The most trace that one AddAux call may carry. */
#define WIRE_MAX_AUX_BYTES (64u << 20)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* A new integer, or null if the ID or index is negative. */
json_t *wire_id(int64_t id);

/* A new "0x..." string. */
json_t *wire_hex(uint64_t value);

/* Accepts "0x" and 1 to 16 hexadecimal digits, and nothing else. */
bool wire_parse_hex(const char *text, uint64_t *value);

/* A new string from arbitrary bytes: what is not UTF-8 becomes U+FFFD. NULL gives null. */
json_t *wire_text(const char *bytes);

/* How many of the first bytes are printable ASCII that JSON does not escape. */
size_t wire_plain_length(const char *text);

/* Appends the value as compact JSON. */
void wire_append(GString *text, const json_t *value);

/* A call of one of the daemon's methods, for the caller to release. Borrows the parameters. */
json_t *wire_call(const char *method, json_t *parameters, bool more);

/* Fails if the path is empty or too long for a Unix socket. */
bool wire_socket_address(const char *path, struct sockaddr_un *address, GError **error);
