/* Carries a subscription across a restart of the daemon. For the main thread. */
#pragma once

#include "client/rpc/subscription.h"
#include "client/session/session.h"

/* Gives the handler the gap that stands for whatever is missed while there is no connection. */
void reconnect_mark_gap(const struct session *session, subscription_handler handler,
                        void *user_data);

/*
 * Replaces the session's connection, and subscribes with the parameters, which it borrows. It keeps
 * trying until that works, the daemon refuses the parameters, or the output's reader has left.
 */
bool reconnect(struct session *session, json_t *parameters, struct output *output, GError **error);
