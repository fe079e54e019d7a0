#include "client/session/follow_samples.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>

#include "client/base/terminal.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "client/session/query.h"
#include "proto/sample_format.h"
#include "proto/wire.h"

enum {
    HEARTBEAT_MICROSECONDS = 50000,
    /* Between attempts to reconnect. */
    FIRST_DELAY_MS = 20,
    LONGEST_DELAY_MS = 500,
};

/* One call of follow_samples(). */
struct follower {
    struct session *session;
    const struct follow_request *request;
    struct subscription *subscription;
};

/* The pushing thread owns this from its start until it is joined. */
struct pusher {
    struct session *session;
    bool show_progress;
    GError *error;
};

/* While a slow reader of our output holds us up, the daemon must not think that we have stopped. */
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

/* Gives the handler a gap that stands for whatever is missed while there is no connection. */
static void mark_disconnection(const struct session *session,
                               const struct sample_handlers *handlers)
{
    json_t *capture =
        g_strv_length(session->captures) == 1 ? wire_text(session->captures[0]) : NULL;
    g_autoptr(json_t) gap = json_pack(
        "{ss so? sn sn sn sn sn ss sb}", SAMPLE_KEY_TYPE, SAMPLE_TYPE_GAP, SAMPLE_KEY_CAPTURE,
        capture, SAMPLE_KEY_CPU, SAMPLE_KEY_PID, SAMPLE_KEY_TID, SAMPLE_KEY_COMM, SAMPLE_KEY_TIME,
        SAMPLE_KEY_REASON, "disconnected", SAMPLE_KEY_LOST, true);
    char *text = json_dumps(gap, JSON_COMPACT | JSON_ENSURE_ASCII);
    handlers->sample((struct json_span){text, strlen(text)}, handlers->user_data);
    free(text);
}

static bool subscribe_anew(const struct follower *follower, GError **error)
{
    struct session *session = follower->session;
    struct session *fresh = session_open(session->options, error);
    if (!fresh)
        return false;
    struct connection *lost = session->queries;
    session->queries = session->pushes = fresh->queries;
    fresh->queries = fresh->pushes = lost;
    session_close(fresh, NULL);
    return subscription_start(follower->subscription, session->queries,
                              follower->request->parameters, error);
}

/*
 * Whether the error may be temporary. The daemon may not have started yet, may be stopping, or may
 * be full.
 */
static bool is_temporary(const GError *error)
{
    return error->domain != CONNECTION_ERROR || error->code == CONNECTION_ERROR_LOST ||
           error->code == CONNECTION_ERROR_LIMIT;
}

/*
 * Replaces the session's connection, and subscribes again. It keeps trying until that works, the
 * daemon refuses the parameters, or the output's reader has left.
 */
static bool reconnect(const struct follower *follower, GError **error)
{
    struct output *output = follower->request->output;
    terminal_say("the daemon has gone; waiting for it");
    for (int delay = FIRST_DELAY_MS;; delay = MIN(2 * delay, LONGEST_DELAY_MS)) {
        struct pollfd reader = {.fd = output->fd};
        if (poll(&reader, 1, delay) > 0) {
            output->failure = EPIPE;
            return true;
        }
        g_autoptr(GError) failure = NULL;
        if (subscribe_anew(follower, &failure)) {
            terminal_say("subscribed again");
            return true;
        }
        if (!is_temporary(failure)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
}

static bool recover(const struct follower *follower, GError **error)
{
    if (!follower->session->options->reconnect ||
        !g_error_matches(*error, CONNECTION_ERROR, CONNECTION_ERROR_LOST))
        return false;
    g_clear_error(error);
    mark_disconnection(follower->session, &follower->request->handlers);
    return !output_flush(follower->request->output) || reconnect(follower, error);
}

/* Receives until *status is set to the capture's status, or until the output fails. */
static bool receive(const struct follower *follower, json_t **status, GError **error)
{
    const struct follow_request *request = follower->request;
    struct output *output = request->output;
    while (output_flush(output) && !*status) {
        if (!connection_wait(follower->session->queries, output->fd))
            output->failure = EPIPE;
        else if (!subscription_receive(follower->subscription, &request->handlers, status, error) &&
                 !recover(follower, error))
            return false;
    }
    return true;
}

static void *push(void *user_data)
{
    struct pusher *pusher = user_data;
    g_autoptr(json_t) status = session_push(pusher->session, pusher->show_progress, &pusher->error);
    /* Otherwise the subscriber would wait for a capture that never closes. */
    if (!status)
        connection_interrupt(pusher->session->queries);
    return NULL;
}

static bool push_and_receive(const struct follower *follower, json_t **status, GError **error)
{
    struct session *session = follower->session;
    struct pusher pusher = {.session = session,
                            .show_progress = !follower->request->output->is_terminal};
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, push, &pusher);
    if (cause != 0) {
        g_set_error(error, G_THREAD_ERROR, G_THREAD_ERROR_AGAIN, "cannot start a thread: %s",
                    g_strerror(cause));
        return false;
    }
    g_autoptr(GError) receive_error = NULL;
    receive(follower, status, &receive_error);
    if (!*status)
        connection_interrupt(session->pushes);
    pthread_join(thread, NULL);

    /* The side that fails first hangs up on the other, so report the error that is the cause. */
    g_autoptr(GError) push_error = pusher.error;
    bool push_was_cut_off = g_error_matches(push_error, CONNECTION_ERROR, CONNECTION_ERROR_LOST);
    GError **reported = push_error && !push_was_cut_off ? &push_error : &receive_error;
    if (!*reported)
        return true;
    g_propagate_error(error, g_steal_pointer(reported));
    return false;
}

static bool receive_from_daemon(const struct follower *follower, json_t **status, GError **error)
{
    struct output *output = follower->request->output;
    struct heartbeat heartbeat = {follower->session, g_get_monotonic_time()};
    output->on_progress = beat;
    output->user_data = &heartbeat;
    bool received = receive(follower, status, error);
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

/*
 * Finds the first chosen name whose capture has ended. A later capture may reuse a name but never
 * an ID, so this fails if a capture that was chosen by ID has ended.
 */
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

bool follow_samples(struct session *session, const struct follow_request *request, GError **error)
{
    const char *ended = NULL;
    if (!find_ended(session, &ended, error))
        return false;
    g_auto(Subscription) subscription = {0};
    if (!subscription_start(&subscription, session->queries, request->parameters, error)) {
        query_explain_refusal(request->needs_history, error);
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
    struct follower follower = {session, request, &subscription};
    if (!(session->input ? push_and_receive : receive_from_daemon)(&follower, &status, error))
        return false;
    if (status && !request->output->failure)
        say_losses(session, status);
    return true;
}
