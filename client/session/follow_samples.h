/*
 * Subscribes to a session's samples or firings, and hands them over until the capture closes. If
 * there is an input, a second thread pushes it meanwhile. Only the main thread may call.
 */
#pragma once

#include "client/rpc/subscription.h"
#include "client/session/session.h"

/* What to subscribe to, and where the samples go. Everything here is borrowed. */
struct follow_request {
    const char *method; /* Subscribe or Watch */
    json_t *parameters;
    struct sample_handlers handlers;
    struct output
        *output;     /* flushed after each batch; if it fails, following ends without an error */
    json_t **status; /* optional; it gets the last capture's, for the caller to release */
};

/* Returns when the capture closes or the span ends, after saying on standard error what it lost. */
bool follow_samples(struct session *session, const struct follow_request *request, GError **error);
