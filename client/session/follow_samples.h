/* Receives a capture's samples, while pushing the input if there is one. The main thread. */
#pragma once

#include "client/rpc/subscription.h"
#include "client/session/session.h"

/* Everything here is borrowed. */
struct follow_order {
    json_t *parameters; /* of Subscribe */
    subscription_handler handle;
    void *user_data;
    struct output
        *output; /* is flushed after each batch; its failure ends the following, as a success */
    const char *needs_history; /* the option to blame if the daemon has decoded too much already */
};

/* Returns when the capture closes, having said what it lost. */
bool follow_samples(struct session *session, const struct follow_order *order, GError **error);
