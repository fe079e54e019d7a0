/* The daemon's errors. Each code maps to an error of the Varlink interface. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define FAULT (fault_quark())

enum fault {
    FAULT_INVALID_FIELD, /* the message starts with the field's path and ": " */
    FAULT_NO_SUCH_CAPTURE,
    FAULT_NO_SUCH_IMAGE,
    FAULT_CAPTURE_EXISTS,
    FAULT_BAD_INPUT,
    FAULT_NEEDS_HISTORY, /* the message starts as for FAULT_INVALID_FIELD */
    FAULT_LIMIT_EXCEEDED,
    FAULT_NO_ROOM, /* a client sees LimitExceeded; dropping a closed capture may make room */
};

GQuark fault_quark(void);

/* The message, without any field's path. */
const char *fault_reason(const GError *error);

/* Sets the error and is false, for `return FAIL(...)`. */
#define FAIL(error, code, ...) (g_set_error(error, FAULT, code, __VA_ARGS__), false)
