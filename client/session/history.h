/*
 * Questions about a span of history. The daemon answers at once if the span has been decoded, and
 * otherwise when it has been. Only the main thread may call.
 */
#pragma once

#include "client/rpc/reply.h"
#include "client/session/session.h"

/* The option that makes a profile need history, such as "--time"; or NULL. */
const char *history_option(const struct options *options);

/* For --last, pushes any input now: that span is known only when all the trace has come. */
bool history_push_early(struct session *session, GError **error);

/*
 * Calls a method that first replies with "waiting" if it must wait, and gives its last reply. It
 * pushes any input. `was_interrupted` says that Ctrl-C has made it the answer so far.
 */
bool history_ask(struct session *session, const char *method, json_t *parameters,
                 struct reply *answer, bool *was_interrupted, GError **error);

/*
 * Pushes any input, and has the daemon decode the span of the session's filter, or trace that it
 * has only kept. The session's later questions are then about those views, and need no span.
 * Without `with_cpus`, the filter keeps its CPUs.
 */
bool history_open_views(struct session *session, bool with_cpus, GError **error);

/* Fails unless the daemon has what the session has chosen, or that is awaited for --time. */
bool history_check_chosen(struct session *session, GError **error);

/* If no capture was chosen, chooses the daemon's only one, or fails. `what` needs that. */
bool history_choose_one(struct session *session, const char *what, GError **error);

/* The parameters of Clip and SaveCapture. It pushes any input, and says if they will wait. */
json_t *history_prepare_cut(struct session *session, GError **error);
