#include "client/session/follow_samples.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "client/session/history.h"
#include "client/session/hurry.h"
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
    return subscription_start(follower->subscription, session->queries, follower->request->method,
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

/* Receives until *ending is set to the last reply, or until the output fails. */
static bool receive(const struct follower *follower, json_t **ending, GError **error)
{
    const struct follow_request *request = follower->request;
    struct output *output = request->output;
    while (output_flush(output) && !*ending) {
        if (!connection_wait(follower->session->queries, output->fd))
            output->failure = EPIPE;
        else if (!subscription_receive(follower->subscription, &request->handlers, ending, error) &&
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

static bool push_and_receive(const struct follower *follower, json_t **ending, GError **error)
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
    receive(follower, ending, &receive_error);
    if (!json_object_get(*ending, "status")) /* it has ended before its capture */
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

static bool receive_from_daemon(const struct follower *follower, json_t **ending, GError **error)
{
    struct output *output = follower->request->output;
    struct heartbeat heartbeat = {follower->session, g_get_monotonic_time()};
    output->on_progress = beat;
    output->user_data = &heartbeat;
    bool received = receive(follower, ending, error);
    output->on_progress = NULL;
    output->user_data = NULL;
    return received;
}

/* A live subscription ends with only the status of the capture that closed last. */
static json_t *list_statuses(struct session *session, const json_t *ending)
{
    json_t *last = json_object_get(ending, "status");
    json_t *all = json_incref(json_object_get(ending, "statuses"));
    if (!all && last && g_strv_length(session->captures) > 1)
        all = session_statuses(session, NULL);
    return all ?: json_pack("[O*]", last);
}

static void say_losses(struct session *session, const json_t *ending, bool is_of_history,
                       bool was_interrupted)
{
    g_autoptr(json_t) statuses = list_statuses(session, ending);
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        if (is_of_history)
            summary_say_span(member_text(status, "capture", ""), json_object_get(status, "span"),
                             was_interrupted);
        summary_say_losses(status);
        summary_say_limits(status, SUMMARY_OF_SAMPLES);
    }
}

/* A clip has not, as the daemon gives its samples from history. */
static bool has_ended(struct session *session, char *typed)
{
    g_autoptr(json_t) parameters = json_object();
    capture_choice_set(parameters, (char *[]){typed, NULL});
    /* A capture that does not exist yet has not ended. Any other error will recur in the next call.
     */
    g_autoptr(json_t) reply = connection_call(session->queries, "GetStatus", parameters, NULL);
    const json_t *status = json_array_get(json_object_get(reply, "captures"), 0);
    return !g_str_equal(member_text(status, "state", "open"), "open") &&
           !json_object_get(status, "clip_of");
}

/*
 * Finds the first chosen name whose capture has ended. A later capture may reuse a name but never
 * an ID, so this fails if a capture that was chosen by ID has ended.
 */
static bool find_ended(struct session *session, const char **ended, GError **error)
{
    for (char **typed = session->captures; !session->input && *typed; typed++) {
        if (!has_ended(session, *typed))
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

static void say_started(const struct session *session, const char *method, const char *ended)
{
    const char *verb = g_str_equal(method, "Watch") ? "watching" : "subscribed to";
    g_autofree char *names = session_describe_captures(session);
    if (ended && !session->captures[1])
        terminal_say("%s %s, which has closed: waiting for the next of that name", verb, names);
    else if (ended)
        terminal_say("%s %s; %s has closed: waiting for the next of that name", verb, names, ended);
    else
        terminal_say("%s %s", verb, names);
}

bool follow_samples(struct session *session, const struct follow_request *request, GError **error)
{
    const char *ended = NULL;
    if (!history_push_early(session, error) ||
        (!json_object_get(request->parameters, "history") && !find_ended(session, &ended, error)))
        return false;
    g_auto(Subscription) subscription = {0};
    if (!subscription_start(&subscription, session->queries, request->method, request->parameters,
                            error))
        return false;
    if (!session->input && subscription.is_waiting) {
        if (subscription.is_of_history)
            hurry_on_interrupt(session->queries);
        say_started(session, request->method, ended);
    }

    g_autoptr(json_t) ending = NULL;
    struct follower follower = {session, request, &subscription};
    bool must_push = session->input && !session->has_pushed;
    bool is_received =
        (must_push ? push_and_receive : receive_from_daemon)(&follower, &ending, error);
    bool was_interrupted = hurry_end();
    if (is_received && ending && !request->output->failure)
        say_losses(session, ending, subscription.is_of_history, was_interrupted);
    if (request->status)
        *request->status = json_incref(json_object_get(ending, "status"));
    return is_received;
}
