#include "client/session/reconnect.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "client/base/terminal.h"
#include "proto/wire.h"

enum {
    FIRST_DELAY_MS = 20,
    LONGEST_DELAY_MS = 500,
};

void reconnect_mark_gap(const struct session *session, subscription_handler handler,
                        void *user_data)
{
    g_autoptr(json_t) gap =
        json_pack("{ss so? sn sn sn sn sn ss sb}", "type", "gap", "capture",
                  g_strv_length(session->captures) == 1 ? wire_text(session->captures[0]) : NULL,
                  "cpu", "pid", "tid", "comm", "time", "reason", "disconnected", "lost", true);
    char *text = json_dumps(gap, JSON_COMPACT | JSON_ENSURE_ASCII);
    handler((struct json_span){text, strlen(text)}, user_data);
    free(text);
}

static bool subscribe_anew(struct session *session, json_t *parameters, GError **error)
{
    struct session *fresh = session_open(session->options, error);
    if (!fresh)
        return false;
    struct connection *lost = session->queries;
    session->queries = session->pushes = fresh->queries;
    fresh->queries = fresh->pushes = lost;
    session_close(fresh, NULL);
    return subscription_start(session->queries, parameters, error);
}

/* The daemon may not be there yet, may be on its way out, or may be full. */
static bool may_pass(const GError *error)
{
    return error->domain != CONNECTION_ERROR || error->code == CONNECTION_ERROR_LOST ||
           error->code == CONNECTION_ERROR_LIMIT;
}

bool reconnect(struct session *session, json_t *parameters, struct output *output, GError **error)
{
    terminal_say("the daemon has gone; waiting for it");
    for (int delay = FIRST_DELAY_MS;; delay = MIN(2 * delay, LONGEST_DELAY_MS)) {
        struct pollfd reader = {.fd = output->fd};
        if (poll(&reader, 1, delay) > 0) {
            output->failure = EPIPE;
            return true;
        }
        g_autoptr(GError) failure = NULL;
        if (subscribe_anew(session, parameters, &failure)) {
            terminal_say("subscribed again");
            return true;
        }
        if (!may_pass(failure)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
}
