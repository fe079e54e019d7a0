/*
 * Calls that carry bytes. The bytes travel as file descriptors where those reach the daemon, and
 * otherwise as base64. Only the thread that uses the connection may call.
 */
#pragma once

#include "client/lib/auxtrace.h"
#include "client/rpc/connection.h"

enum {
    TRANSFER_MAX_FIELDS = 2
};

/* A parameter of the protocol's type Bytes. */
struct transfer_field {
    const char *name;
    struct auxtrace_bytes bytes;
};

/* Adds the fields to the parameters. Sets *base64 on finding that descriptors do not arrive. */
bool transfer_call(struct connection *connection, const char *method, json_t *parameters,
                   const struct transfer_field *fields, size_t count, bool *base64, GError **error);
