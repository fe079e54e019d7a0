/*
 * Subscribes to a session's samples, and hands them over until the capture closes. If there is an
 * input, a second thread pushes it meanwhile. Only the main thread may call.
 */
#pragma once

#include "client/rpc/subscription.h"
#include "client/session/session.h"

/* What to subscribe to, and where the samples go. Everything here is borrowed. */
struct follow_request {
    json_t *parameters; /* of Subscribe */
    struct sample_handlers handlers;
    struct output
        *output; /* flushed after each batch; if it fails, following ends without an error */
    const char *needs_history; /* the option to name in the error if the trace is already decoded */
};

/* Returns when the capture closes, after saying on standard error what it lost. */
bool follow_samples(struct session *session, const struct follow_request *request, GError **error);
