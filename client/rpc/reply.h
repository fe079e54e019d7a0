/*
 * The outcome of a call, before it is parsed. A small reply is parsed with jansson. One that can be
 * many megabytes, such as a profile, is read in place with a scanner. Any thread may call.
 */
#pragma once

#include "client/base/scanner.h"
#include "client/rpc/connection.h"

/* It borrows what it points to. */
struct reply {
    const char *message; /* the daemon's own text, ended by a NUL; or NULL if it did not answer */
    size_t length;
    const GError *error; /* why it did not */
};

/* Returns the reply's parameters for the caller to release, or else sets the error. */
json_t *reply_parse(const struct reply *reply, GError **error);

/* Only checks for an error. A reply that is too long to be one counts as a success, unparsed. */
bool reply_succeeded(const struct reply *reply, GError **error);

/* It must consume the value at which the scanner stands. */
typedef void (*reply_reader)(struct scanner *parameters, void *user_data);

/* Like reply_parse(), but passes the parameters to `read`. It also fails if the scanner does. */
bool reply_scan(const struct reply *reply, reply_reader read, void *user_data, GError **error);
