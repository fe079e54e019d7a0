#include "client/commands/follow.h"

#include <errno.h>
#include <pthread.h>

#include "client/commands/query.h"
#include "client/commands/reconnect.h"
#include "client/commands/summary.h"
#include "client/commands/terminal.h"
#include "proto/wire.h"

/* The pushing thread owns this from its start until it is joined. */
struct pusher {
    Session *session;
    bool show_progress;
    GError *error;
};

static bool recover(Session *session, const struct follower *follower, GError **error)
{
    if (!session->options->reconnect ||
        !g_error_matches(*error, CONNECTION_ERROR, CONNECTION_ERROR_LOST))
        return false;
    g_clear_error(error);
    reconnect_mark_gap(session, follower->handle, follower->context);
    return !output_flush(follower->output) ||
           reconnect(session, follower->parameters, follower->output, error);
}

/* Ends with the capture's status or, if the output failed first, with none. */
static bool receive(Session *session, const struct follower *follower, json_t **status,
                    GError **error)
{
    Output *output = follower->output;
    while (output_flush(output) && !*status) {
        if (!connection_wait(session->queries, output->fd))
            output->failure = EPIPE;
        else if (!subscription_receive(session->queries, follower->handle, follower->context,
                                       status, error) &&
                 !recover(session, follower, error))
            return false;
    }
    return true;
}

static void *push(void *context)
{
    struct pusher *pusher = context;
    g_autoptr(json_t) status = session_push(pusher->session, pusher->show_progress, &pusher->error);
    /* Else the subscriber would wait for a capture that never closes. */
    if (!status)
        connection_interrupt(pusher->session->queries);
    return NULL;
}

static bool push_and_receive(Session *session, const struct follower *follower, json_t **status,
                             GError **error)
{
    struct pusher pusher = {.session = session, .show_progress = !follower->output->is_terminal};
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, push, &pusher);
    if (cause != 0) {
        g_set_error(error, G_THREAD_ERROR, G_THREAD_ERROR_AGAIN, "cannot start a thread: %s",
                    g_strerror(cause));
        return false;
    }
    g_autoptr(GError) receive_error = NULL;
    receive(session, follower, status, &receive_error);
    if (!*status)
        connection_interrupt(session->pushes);
    pthread_join(thread, NULL);

    /* Whichever side fails first hangs up on the other, whose error is then only an echo. */
    g_autoptr(GError) push_error = pusher.error;
    bool push_was_cut_off = g_error_matches(push_error, CONNECTION_ERROR, CONNECTION_ERROR_LOST);
    GError **reported = push_error && !push_was_cut_off ? &push_error : &receive_error;
    if (!*reported)
        return true;
    g_propagate_error(error, g_steal_pointer(reported));
    return false;
}

bool follow_samples(Session *session, const struct follower *follower, GError **error)
{
    bool has_ended = query_has_ended(session);
    if (!subscription_start(session->queries, follower->parameters, error))
        return false;
    if (!session->input)
        terminal_say("subscribed to %s%s", session->capture ?: "all captures",
                     has_ended ? ", which has closed: waiting for the next of that name" : "");
    g_autoptr(json_t) status = NULL;
    if (!(session->input ? push_and_receive : receive)(session, follower, &status, error))
        return false;
    if (status && !follower->output->failure)
        summary_say_losses(status);
    return true;
}
