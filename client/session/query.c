#include "client/session/query.h"

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/profile/merger.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "proto/wire.h"

bool query_check_history(const struct options *options, const char *what, GError **error)
{
    return options->input || capture_choice_is_one_name(options->captures) ||
           OPTIONS_REFUSE(error,
                          "%s needs history: give -i INPUT, or the name of one --capture to watch "
                          "until it closes",
                          what);
}

static bool receive(struct session *session, struct reply *reply, GError **error)
{
    *reply = (struct reply){0};
    reply->message = connection_receive(session->queries, &reply->length, error);
    return reply->message != NULL;
}

static GPtrArray *get_profiles(struct session *session, json_t *parameters, GError **error)
{
    struct reply reply;
    if (!connection_send_call(session->queries, "GetProfile", parameters, false, error) ||
        !receive(session, &reply, error))
        return NULL;
    return raw_profiles_from_reply(&reply, false, NULL, error);
}

static json_t *select_unfiltered(const struct session *session)
{
    json_t *parameters = session_selection(session);
    json_object_del(parameters, "filter");
    return parameters;
}

json_t *query_statuses(struct session *session, GError **error)
{
    g_autoptr(json_t) parameters = select_unfiltered(session);
    json_object_del(parameters, "naming");
    g_autoptr(json_t) reply = connection_call(session->queries, "GetStatus", parameters, error);
    return reply ? json_incref(json_object_get(reply, "captures")) ?: json_array() : NULL;
}

GPtrArray *query_unfiltered_profiles(struct session *session, GError **error)
{
    g_autoptr(json_t) parameters = select_unfiltered(session);
    return get_profiles(session, parameters, error);
}

bool query_has_ended(struct session *session, char *typed)
{
    g_autoptr(json_t) parameters = json_object();
    capture_choice_set(parameters, (char *[]){typed, NULL});
    /*
     * A capture that does not exist yet has not ended. Any other error will recur in the next call.
     */
    g_autoptr(json_t) reply = connection_call(session->queries, "GetStatus", parameters, NULL);
    const json_t *status = json_array_get(json_object_get(reply, "captures"), 0);
    return !g_str_equal(member_text(status, "state", "open"), "open");
}

bool query_require_future(struct session *session, const char *what, GError **error)
{
    for (char **typed = session->captures; !session->input && *typed; typed++) {
        if (!query_has_ended(session, *typed))
            continue;
        g_set_error(
            error, CONNECTION_ERROR, CONNECTION_ERROR_REFUSED,
            "%s needs history, and the capture '%s' is closed: ask before a capture ends, or "
            "decode its recording with -i",
            what, *typed);
        return false;
    }
    return true;
}

void query_explain_refusal(const char *what, GError **error)
{
    if (!error || !g_error_matches(*error, CONNECTION_ERROR, CONNECTION_ERROR_NEEDS_HISTORY))
        return;
    g_autoptr(GError) refusal = g_steal_pointer(error);
    g_set_error(
        error, refusal->domain, refusal->code,
        "%s cannot be answered: %s. Ask about a later time, or decode the recording with -i", what,
        refusal->message);
}

bool query_push_input(struct session *session, GError **error)
{
    if (!session->input)
        return true;
    g_autoptr(json_t) status = session_push(session, true, error);
    if (status) {
        summary_say_losses(status);
        summary_say_limits(status, SUMMARY_OF_THREADS);
    }
    return status != NULL;
}

/*
 * Warns, so that an incomplete answer is not taken for a whole one. With -i, the push has warned
 * already.
 */
static void say_earlier_losses(const struct session *session, const json_t *statuses,
                               enum summary_scope scope)
{
    for (size_t i = 0; !session->input && i < json_array_size(statuses); i++) {
        if (summary_has_losses(json_array_get(statuses, i)))
            summary_say_losses(json_array_get(statuses, i));
        summary_say_limits(json_array_get(statuses, i), scope);
    }
}

json_t *query_now(struct session *session, const char *method, GError **error)
{
    if (!query_push_input(session, error))
        return NULL;
    g_autoptr(json_t) parameters = session_selection(session);
    json_t *reply = connection_call(session->queries, method, parameters, error);
    if (reply && !session->input && !g_str_equal(method, "GetStatus")) {
        g_autoptr(json_t) statuses = query_statuses(session, NULL);
        say_earlier_losses(session, statuses, SUMMARY_OF_THREADS);
    }
    return reply;
}

bool query_check_decoded(struct session *session, GError **error)
{
    g_autoptr(json_t) statuses = query_statuses(session, NULL);
    return summary_check_decoded(statuses, error);
}

bool query_refuse_empty(struct session *session, GError **error)
{
    if (query_check_decoded(session, error))
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "there is nothing to write: %s",
                    query_why_empty(session->options));
    return false;
}

const char *query_why_empty(const struct options *options)
{
    return json_object_size(options->filter) > 0
               ? "no decoded code passes the filters; auxtrace report --flat lists what ran"
               : "no instruction was decoded";
}

/* Calls Observe, pushes the input, and waits for the second reply, which is the answer. */
static bool observe(struct session *session, const char *what, json_t *parameters,
                    struct reply *answer, GError **error)
{
    struct reply in_force;
    if (!query_require_future(session, what, error) ||
        !connection_send_call(session->queries, "Observe", parameters, true, error))
        return false;
    bool is_watching = receive(session, &in_force, error) && reply_succeeded(&in_force, error);
    query_explain_refusal(what, error);
    if (!is_watching || !query_push_input(session, error))
        return false;
    if (!session->input)
        terminal_say("watching %s until it closes", session->captures[0]);
    bool has_answer = receive(session, answer, error) && reply_succeeded(answer, error);
    query_explain_refusal(what, error);
    return has_answer;
}

static void say_observed_losses(const struct session *session, const json_t *status)
{
    if (session->input)
        return;
    summary_say_losses(status);
    summary_say_limits(status, SUMMARY_OF_THREADS);
}

json_t *query_observe(struct session *session, const char *what, json_t *parameters, GError **error)
{
    struct reply reply;
    json_t *answer =
        observe(session, what, parameters, &reply, error) ? reply_parse(&reply, error) : NULL;
    if (answer)
        say_observed_losses(session, json_object_get(answer, "status"));
    return answer;
}

const char *query_filter_of_history(const struct options *options)
{
    if (options->filter_options.time)
        return "--time";
    return options->filter_options.cpus ? "--cpu" : NULL;
}

bool query_check_profiles(const struct options *options, GError **error)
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
    /*
     * Only blocks separate an inlined function's instructions from those of the function around it.
     */
    if (json_object_get(json_object_get(parameters, "naming"), "inline"))
        switch_on(parameters, "parts", "blocks");
    if (parts & QUERY_EDGES)
        switch_on(parameters, "parts", "edges");
}

static bool observe_profile(struct session *session, json_t *parameters,
                            struct profile_answer *answer, GError **error)
{
    struct reply reply;
    if (!observe(session, query_filter_of_history(session->options), parameters, &reply, error))
        return false;
    g_autoptr(json_t) status = NULL;
    answer->profiles = raw_profiles_from_reply(&reply, false, &status, error);
    if (!answer->profiles)
        return false;
    say_observed_losses(session, status);
    answer->statuses = json_pack("[O*]", status);
    return true;
}

static bool get_current_profiles(struct session *session, json_t *parameters, unsigned parts,
                                 struct profile_answer *answer, GError **error)
{
    if (!query_push_input(session, error))
        return false;
    answer->profiles = get_profiles(session, parameters, error);
    if (!answer->profiles)
        return false;
    answer->statuses = query_statuses(session, NULL);
    const struct filter_options *filter = &session->options->filter_options;
    bool is_by_thread = parts & QUERY_THREADS || filter->pids || filter->tids;
    say_earlier_losses(session, answer->statuses,
                       is_by_thread ? SUMMARY_OF_THREADS : SUMMARY_OF_NAMES);
    return true;
}

bool query_profiles(struct session *session, unsigned parts, struct profile_answer *answer,
                    GError **error)
{
    g_autoptr(json_t) parameters = session_selection(session);
    query_ask_for(parameters, parts);
    bool is_answered = query_filter_of_history(session->options)
                           ? observe_profile(session, parameters, answer, error)
                           : get_current_profiles(session, parameters, parts, answer, error);
    return is_answered && summary_check_decoded(answer->statuses, error);
}

void profile_answer_clear(struct profile_answer *answer)
{
    g_clear_pointer(&answer->profiles, g_ptr_array_unref);
    json_decref(g_steal_pointer(&answer->statuses));
}

struct profile *query_merged_profile(struct session *session, unsigned parts, json_t **statuses,
                                     GError **error)
{
    g_auto(ProfileAnswer) answer = {0};
    if (!query_profiles(session, parts, &answer, error))
        return NULL;
    if (statuses)
        *statuses = json_incref(answer.statuses);
    return profile_merge_all(answer.profiles, error);
}
