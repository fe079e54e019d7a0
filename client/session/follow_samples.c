#include "client/session/follow_samples.h"

#include <errno.h>
#include <pthread.h>

#include "client/base/terminal.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "client/session/query.h"
#include "client/session/reconnect.h"
#include "proto/wire.h"

enum {
    HEARTBEAT_MICROSECONDS = 50000
};

/* The pushing thread owns this from its start until it is joined. */
struct pusher {
    struct session *session;
    bool show_progress;
    GError *error;
};

/* While a slow reader holds us up, the daemon must not take us to have stopped. */
struct heartbeat {
    const struct session *session;
    int64_t last;
};

static void beat(void *user_data)
{
    struct heartbeat *heartbeat = user_data;
    int64_t now = g_get_monotonic_time();
    if (now - heartbeat->last < HEARTBEAT_MICROSECONDS)
        return;
    heartbeat->last = now;
    subscription_keep_alive(heartbeat->session->queries);
}

static bool recover(struct session *session, const struct follow_order *order, GError **error)
{
    if (!session->options->reconnect ||
        !g_error_matches(*error, CONNECTION_ERROR, CONNECTION_ERROR_LOST))
        return false;
    g_clear_error(error);
    reconnect_mark_gap(session, order->handle, order->user_data);
    return !output_flush(order->output) ||
           reconnect(session, order->parameters, order->output, error);
}

/* Ends with the capture's status or, if the output failed first, with none. */
static bool receive(struct session *session, const struct follow_order *order, json_t **status,
                    GError **error)
{
    struct output *output = order->output;
    while (output_flush(output) && !*status) {
        if (!connection_wait(session->queries, output->fd))
            output->failure = EPIPE;
        else if (!subscription_receive(session->queries, order->handle, order->user_data, status,
                                       error) &&
                 !recover(session, order, error))
            return false;
    }
    return true;
}

static void *push(void *user_data)
{
    struct pusher *pusher = user_data;
    g_autoptr(json_t) status = session_push(pusher->session, pusher->show_progress, &pusher->error);
    /* Else the subscriber would wait for a capture that never closes. */
    if (!status)
        connection_interrupt(pusher->session->queries);
    return NULL;
}

static bool push_and_receive(struct session *session, const struct follow_order *order,
                             json_t **status, GError **error)
{
    struct pusher pusher = {.session = session, .show_progress = !order->output->is_terminal};
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, push, &pusher);
    if (cause != 0) {
        g_set_error(error, G_THREAD_ERROR, G_THREAD_ERROR_AGAIN, "cannot start a thread: %s",
                    g_strerror(cause));
        return false;
    }
    g_autoptr(GError) receive_error = NULL;
    receive(session, order, status, &receive_error);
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

static bool receive_from_daemon(struct session *session, const struct follow_order *order,
                                json_t **status, GError **error)
{
    struct output *output = order->output;
    struct heartbeat heartbeat = {session, g_get_monotonic_time()};
    output->on_progress = beat;
    output->user_data = &heartbeat;
    bool received = receive(session, order, status, error);
    output->on_progress = NULL;
    output->user_data = NULL;
    return received;
}

/* The daemon ends a subscription with the status of the capture that closed last. */
static void say_losses(struct session *session, json_t *last)
{
    g_autoptr(json_t) captures =
        g_strv_length(session->captures) > 1 ? query_statuses(session, NULL) : NULL;
    captures = captures ?: json_pack("[O]", last);
    for (size_t i = 0; i < json_array_size(captures); i++) {
        summary_say_losses(json_array_get(captures, i));
        summary_say_limits(json_array_get(captures, i), SUMMARY_OF_SAMPLES);
    }
}

/* Finds the first chosen name whose capture has ended. An ID cannot come again, so that fails. */
static bool find_ended(struct session *session, const char **ended, GError **error)
{
    for (char **typed = session->captures; !session->input && *typed; typed++) {
        if (!query_has_ended(session, *typed))
            continue;
        if (!capture_choice_is_one_name((char *[]){*typed, NULL})) {
            g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_REFUSED,
                        "the capture %s is closed, and will have no more samples", *typed);
            return false;
        }
        *ended = *ended ?: *typed;
    }
    return true;
}

bool follow_samples(struct session *session, const struct follow_order *order, GError **error)
{
    const char *ended = NULL;
    if (!find_ended(session, &ended, error))
        return false;
    if (!subscription_start(session->queries, order->parameters, error)) {
        query_explain_refusal(order->needs_history, error);
        return false;
    }
    g_autofree char *names = session_describe_captures(session);
    if (ended && !session->captures[1])
        terminal_say("subscribed to %s, which has closed: waiting for the next of that name",
                     names);
    else if (ended)
        terminal_say("subscribed to %s; %s has closed: waiting for the next of that name", names,
                     ended);
    else if (!session->input)
        terminal_say("subscribed to %s", names);
    g_autoptr(json_t) status = NULL;
    if (!(session->input ? push_and_receive : receive_from_daemon)(session, order, &status, error))
        return false;
    if (status && !order->output->failure)
        say_losses(session, status);
    return true;
}
