#include "client/session/history.h"

#include "client/base/duration.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/rpc/summary.h"
#include "client/session/hurry.h"
#include "proto/wire.h"

/* An answer that is longer than this is not the reply that says "waiting". */
enum {
    LONGEST_FIRST_REPLY = 256
};

const char *history_option(const struct options *options)
{
    const struct filter_options *filter = &options->filter_options;
    return filter->time ? "--time" : filter->last ? "--last" : filter->cpus ? "--cpu" : NULL;
}

bool history_push_early(struct session *session, GError **error)
{
    return !session->options->filter_options.last || session_push_once(session, error);
}

static bool receive(struct session *session, struct reply *reply, GError **error)
{
    *reply = (struct reply){0};
    reply->message = connection_receive(session->queries, &reply->length, error);
    return reply->message && reply_succeeded(reply, error);
}

static bool says_waiting(const struct reply *reply)
{
    g_autoptr(json_t) parameters =
        reply->length <= LONGEST_FIRST_REPLY ? reply_parse(reply, NULL) : NULL;
    return json_is_true(json_object_get(parameters, "waiting"));
}

static void await_daemon(const struct session *session)
{
    hurry_on_interrupt(session->queries);
    g_autofree char *names = session_describe_captures(session);
    terminal_say("watching %s until %s; Ctrl-C gives the answer so far", names,
                 json_object_get(session->options->filter, "time_to") ||
                         !history_option(session->options)
                     ? "the span has been decoded"
                     : "it closes");
}

bool history_ask(struct session *session, const char *method, json_t *parameters,
                 struct reply *answer, bool *was_interrupted, GError **error)
{
    *was_interrupted = false;
    if (!history_push_early(session, error) ||
        !connection_send_call(session->queries, method, parameters, true, error) ||
        !receive(session, answer, error))
        return false;
    if (!says_waiting(answer))
        return true;
    if (!session->input)
        await_daemon(session);
    bool has_answer = session_push_once(session, error) && receive(session, answer, error);
    *was_interrupted = hurry_end();
    return has_answer;
}

/* If the span misses all of the capture's trace, this says when that is. Else it is NULL. */
static char *describe_miss(const json_t *status, const json_t *from, const json_t *to)
{
    const json_t *trace = json_object_get(status, "decoded_span");
    json_int_t first = member_number(trace, "from");
    json_int_t last = member_number(trace, "to");
    bool is_closed = g_str_equal(member_text(status, "state", ""), "closed");
    bool misses = (json_is_integer(to) && json_integer_value(to) < first) ||
                  (is_closed && json_integer_value(from) > last);
    if (!json_is_object(trace) || !misses)
        return NULL;
    return g_strdup_printf("the span is outside the trace of %s, which is from %s to %s",
                           member_text(status, "capture", ""), duration_format_time(first).text,
                           duration_format_time(last).text);
}

static void say_if_missed(struct session *session, const json_t *view)
{
    if (member_number(view, "instructions") > 0 || !json_object_get(view, "view_of"))
        return;
    g_autoptr(json_t) parameters =
        json_pack("{s[{sO}]}", "captures", "id", json_object_get(view, "view_of"));
    g_autoptr(json_t) reply = connection_call(session->queries, "GetStatus", parameters, NULL);
    const json_t *span = json_object_get(view, "span");
    g_autofree char *miss =
        describe_miss(json_array_get(json_object_get(reply, "captures"), 0),
                      json_object_get(span, "from"), json_object_get(span, "to"));
    if (miss)
        terminal_say("%s", miss);
}

static void use_views(struct session *session, const json_t *ids, bool was_interrupted)
{
    session->views = json_array();
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_array_append_new(session->views, json_pack("{sO}", "id", json_array_get(ids, i)));
    g_autoptr(json_t) statuses = session_statuses(session, NULL);
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        summary_say_span(member_text(status, "capture", ""), json_object_get(status, "span"),
                         was_interrupted);
        say_if_missed(session, status);
    }
}

bool history_open_views(struct session *session, bool with_cpus, GError **error)
{
    g_autoptr(json_t) span = json_object();
    filter_move_span(session->filter, span, with_cpus);
    if (session->input && json_object_size(span) == 0)
        return session_push_once(session, error);

    g_autoptr(json_t) parameters = session_choice(session);
    json_object_set(parameters, "filter", span);
    struct reply reply;
    bool was_interrupted = false;
    g_autoptr(json_t) answer =
        history_ask(session, "OpenView", parameters, &reply, &was_interrupted, error)
            ? reply_parse(&reply, error)
            : NULL;
    if (json_object_get(answer, "ids"))
        use_views(session, json_object_get(answer, "ids"), was_interrupted);
    return answer != NULL;
}

bool history_check_chosen(struct session *session, GError **error)
{
    if (session->input || session->options->filter_options.time)
        return true;
    g_autoptr(json_t) statuses = session_statuses(session, error);
    return statuses != NULL;
}

bool history_choose_one(struct session *session, const char *what, GError **error)
{
    if (session->captures[0])
        return !session->captures[1] || OPTIONS_REFUSE(error, "%s takes one --capture", what);
    g_autoptr(json_t) statuses = session_statuses(session, error);
    if (!statuses)
        return false;
    if (json_array_size(statuses) != 1)
        return OPTIONS_REFUSE(
            error, "%s needs one capture, and the daemon has %zu: give --capture NAME, or -i INPUT",
            what, json_array_size(statuses));
    session_name_capture(session,
                         g_strdup(member_text(json_array_get(statuses, 0), "capture", "")));
    return true;
}

static bool reaches_future(const struct session *session, const json_t *status)
{
    const json_t *to = json_object_get(session->filter, "time_to");
    return session->options->filter_options.time &&
           g_str_equal(member_text(status, "state", ""), "open") &&
           (!to ||
            json_integer_value(to) > member_number(json_object_get(status, "history"), "to"));
}

json_t *history_prepare_cut(struct session *session, GError **error)
{
    g_autoptr(json_t) statuses =
        session_push_once(session, error) ? session_statuses(session, error) : NULL;
    if (!statuses)
        return NULL;
    g_autofree char *miss =
        describe_miss(json_array_get(statuses, 0), json_object_get(session->filter, "time_from"),
                      json_object_get(session->filter, "time_to"));
    if (miss) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, miss);
        return NULL;
    }
    if (reaches_future(session, json_array_get(statuses, 0)))
        await_daemon(session);
    json_t *parameters = session_choice(session);
    json_object_update(parameters, session->filter);
    return parameters;
}
