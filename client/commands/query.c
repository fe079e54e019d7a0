#include "client/commands/query.h"

#include "client/commands/summary.h"
#include "client/commands/terminal.h"
#include "client/profile/column.h"
#include "proto/wire.h"

bool query_check_history(const Options *options, const char *what, GError **error)
{
    return options->input || options->capture ||
           OPTIONS_REFUSE(
               error, "%s needs history: give -i INPUT, or the --capture to watch until it closes",
               what);
}

json_t *query_whole(Session *session, const char *method, const char *key, GError **error)
{
    g_autoptr(json_t) parameters = session_selection(session);
    json_object_del(parameters, "filter");
    if (g_str_equal(method, "GetStatus"))
        json_object_del(parameters, "naming");
    g_autoptr(json_t) reply = connection_call(session->queries, method, parameters, error);
    return reply ? json_incref(json_object_get(reply, key)) ?: json_array() : NULL;
}

bool query_has_ended(Session *session)
{
    if (session->input || !session->capture)
        return false;
    /* A capture that does not exist yet is waited for; other failures will show again. */
    g_autoptr(json_t) captures = query_whole(session, "GetStatus", "captures", NULL);
    return !g_str_equal(summary_text(json_array_get(captures, 0), "state", "open"), "open");
}

bool query_require_future(Session *session, const char *what, GError **error)
{
    if (!query_has_ended(session))
        return true;
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_REFUSED,
                "%s needs history, and the capture '%s' is closed: ask before a capture ends, or "
                "decode its recording with -i",
                what, session->capture);
    return false;
}

bool query_push_input(Session *session, GError **error)
{
    if (!session->input)
        return true;
    g_autoptr(json_t) status = session_push(session, true, error);
    if (status)
        summary_say_losses(status);
    return status != NULL;
}

/* An answer from a running daemon must not pass for whole either. Pushing has said it for -i. */
static void say_earlier_losses(Session *session)
{
    g_autoptr(json_t) captures =
        session->input ? NULL : query_whole(session, "GetStatus", "captures", NULL);
    for (size_t i = 0; i < json_array_size(captures); i++) {
        if (summary_has_losses(json_array_get(captures, i)))
            summary_say_losses(json_array_get(captures, i));
    }
}

json_t *query_now(Session *session, const char *method, GError **error)
{
    if (!query_push_input(session, error))
        return NULL;
    g_autoptr(json_t) parameters = session_selection(session);
    json_t *reply = connection_call(session->queries, method, parameters, error);
    if (reply && !g_str_equal(method, "GetStatus"))
        say_earlier_losses(session);
    return reply;
}

const char *query_why_empty(const Options *options)
{
    return json_object_size(options->filter) > 0
               ? "no decoded code passes the filters; auxtrace report --flat lists what ran"
               : "no instruction was decoded";
}

static json_t *receive_reply(Connection *connection, GError **error)
{
    size_t length = 0;
    const char *message = connection_receive(connection, &length, error);
    return message ? column_parse_reply(message, error) : NULL;
}

json_t *query_observe(Session *session, const char *what, json_t *parameters, GError **error)
{
    if (!query_require_future(session, what, error) ||
        !connection_call_more(session->queries, "Observe", parameters, error))
        return NULL;
    g_autoptr(json_t) in_force = receive_reply(session->queries, error);
    if (!in_force || !query_push_input(session, error))
        return NULL;
    if (!session->input)
        terminal_say("watching %s until it closes", session->capture);
    json_t *answer = receive_reply(session->queries, error);
    if (answer && !session->input)
        summary_say_losses(json_object_get(answer, "status"));
    return answer;
}

const char *query_filter_of_history(const Options *options)
{
    if (options->filter_options.time)
        return "--time";
    return options->filter_options.cpus ? "--cpu" : NULL;
}

bool query_check_profiles(const Options *options, GError **error)
{
    const char *what = query_filter_of_history(options);
    return !what || query_check_history(options, what, error);
}

static void switch_on(json_t *parameters, const char *group, const char *key)
{
    json_t *copy = json_copy(json_object_get(parameters, group)) ?: json_object();
    json_object_set_new(copy, key, json_true());
    json_object_set_new(parameters, group, copy);
}

void query_ask_for(json_t *parameters, unsigned parts)
{
    if (parts & QUERY_LINES) {
        switch_on(parameters, "naming", "srcline");
        switch_on(parameters, "naming", "inline");
    }
    /* Only blocks tell an inlined function's instructions from its host's. */
    if (json_object_get(json_object_get(parameters, "naming"), "inline"))
        switch_on(parameters, "parts", "blocks");
    if (parts & QUERY_EDGES)
        switch_on(parameters, "parts", "edges");
}

json_t *query_profiles(Session *session, unsigned parts, GError **error)
{
    g_autoptr(json_t) parameters = session_selection(session);
    query_ask_for(parameters, parts);
    const char *what = query_filter_of_history(session->options);
    if (what) {
        g_autoptr(json_t) answer = query_observe(session, what, parameters, error);
        return answer ? json_pack("[O*]", json_object_get(answer, "profile")) : NULL;
    }
    /* With "more", so as to get the one reply as text. */
    if (!query_push_input(session, error) ||
        !connection_call_more(session->queries, "GetProfile", parameters, error))
        return NULL;
    g_autoptr(json_t) reply = receive_reply(session->queries, error);
    if (!reply)
        return NULL;
    say_earlier_losses(session);
    return json_incref(json_object_get(reply, "profiles")) ?: json_array();
}
