#include "client/session/query.h"

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/profile/merger.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "proto/wire.h"

enum {
    PPM_PER_PERCENT = 10000
};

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

static bool call_get_profile(struct session *session, json_t *parameters, struct reply *reply,
                             GError **error)
{
    return connection_send_call(session->queries, "GetProfile", parameters, false, error) &&
           receive(session, reply, error);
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
    struct reply reply;
    return call_get_profile(session, parameters, &reply, error)
               ? raw_profiles_from_reply(&reply, NULL, error)
               : NULL;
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
     * Only lines separate an inlined function's instructions from those of the function around it.
     */
    if (json_object_get(json_object_get(parameters, "naming"), "inline"))
        switch_on(parameters, "parts", "lines");
    if (parts & QUERY_EDGES)
        switch_on(parameters, "parts", "edges");
    if (parts & QUERY_TIME)
        switch_on(parameters, "parts", "time");
}

bool query_check_time(const GPtrArray *profiles, GError **error)
{
    g_autoptr(GString) untimed = g_string_new(NULL);
    bool has_time = false;
    for (guint i = 0; i < profiles->len; i++) {
        const struct raw_profile *profile = profiles->pdata[i];
        has_time |= profile->is_timed;
        if (profile->is_untimed)
            g_string_append_printf(untimed, "%s'%s'", untimed->len > 0 ? ", " : "",
                                   profile->capture ?: "");
    }
    if (untimed->len == 0)
        return true;
    if (has_time)
        terminal_say("what ran in %s has no usable timestamps, so it counts as no time",
                     untimed->str);
    else
        g_set_error(
            error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
            "--weight time needs usable timestamps, and what ran in %s has none: record with "
            "them, or give the input --itrace=T if they are on the kernel's clock",
            untimed->str);
    return has_time;
}

static bool read_profiles(struct session *session, const struct reply *reply,
                          struct profile_answer *answer, json_t **status, GError **error)
{
    answer->text = connection_keep_taken(session->queries);
    answer->profiles = raw_profiles_within_reply(reply, status, error);
    return answer->profiles != NULL;
}

static bool observe_profile(struct session *session, json_t *parameters,
                            struct profile_answer *answer, GError **error)
{
    struct reply reply;
    g_autoptr(json_t) status = NULL;
    if (!observe(session, query_filter_of_history(session->options), parameters, &reply, error) ||
        !read_profiles(session, &reply, answer, &status, error))
        return false;
    say_observed_losses(session, status);
    answer->statuses = json_pack("[O*]", status);
    return true;
}

static bool get_current_profiles(struct session *session, json_t *parameters, unsigned parts,
                                 struct profile_answer *answer, GError **error)
{
    struct reply reply;
    if (!query_push_input(session, error) ||
        !call_get_profile(session, parameters, &reply, error) ||
        !read_profiles(session, &reply, answer, NULL, error))
        return false;
    answer->statuses = query_statuses(session, NULL);
    const struct filter_options *filter = &session->options->filter_options;
    bool is_by_thread = parts & QUERY_THREADS || filter->pids || filter->tids;
    say_earlier_losses(session, answer->statuses,
                       is_by_thread ? SUMMARY_OF_THREADS : SUMMARY_OF_NAMES);
    return true;
}

static json_t *describe_sum(const struct options *options, const struct query_sum *sum)
{
    static const char *const threads[] = {
        [SUM_EACH_THREAD] = "apart", [SUM_BY_COMM] = "by_comm", [SUM_ALL_THREADS] = "together"};
    /* This is just below the limit, so that rounding cannot hide what is on it. */
    int min_ppm = MAX((int)(sum->least_percent * PPM_PER_PERCENT) - 1, 0);
    return json_pack("{ss sb sb sb si ss}", "threads", threads[sum->threads], "captures",
                     sum->threads != SUM_EACH_THREAD, "sites", options->inlined, "flat", sum->flat,
                     "min_ppm", min_ppm, "weight", options->weighs_time ? "time" : "instructions");
}

static json_t *select_profiles(const struct session *session, unsigned parts)
{
    json_t *parameters = session_selection(session);
    query_ask_for(parameters, parts | (session->options->weighs_time ? QUERY_TIME : 0));
    return parameters;
}

static bool ask_for_profiles(struct session *session, unsigned parts, const struct query_sum *sum,
                             struct profile_answer *answer, GError **error)
{
    const struct options *options = session->options;
    g_autoptr(json_t) parameters = select_profiles(session, parts);
    if (sum)
        json_object_set_new(parameters, "sum", describe_sum(options, sum));
    bool is_answered = query_filter_of_history(options)
                           ? observe_profile(session, parameters, answer, error)
                           : get_current_profiles(session, parameters, parts, answer, error);
    return is_answered && summary_check_decoded(answer->statuses, error) &&
           (!options->weighs_time || query_check_time(answer->profiles, error));
}

bool query_profiles(struct session *session, unsigned parts, struct profile_answer *answer,
                    GError **error)
{
    return ask_for_profiles(session, parts, NULL, answer, error);
}

void profile_answer_clear(struct profile_answer *answer)
{
    g_clear_pointer(&answer->profiles, g_ptr_array_unref);
    json_decref(g_steal_pointer(&answer->statuses));
    g_clear_pointer(&answer->text, g_free);
}

struct profile *query_merged_profile(struct session *session, unsigned parts,
                                     const struct query_sum *sum, GError **error)
{
    g_auto(ProfileAnswer) answer = {0};
    return ask_for_profiles(session, parts, sum, &answer, error)
               ? profile_merge_all(answer.profiles, error)
               : NULL;
}

struct profile *query_whole_profile(struct session *session, GError **error)
{
    g_autoptr(json_t) parameters = select_profiles(session, 0);
    g_auto(ProfileAnswer) answer = {0};
    struct reply reply;
    return call_get_profile(session, parameters, &reply, error) &&
                   read_profiles(session, &reply, &answer, NULL, error)
               ? profile_merge_all(answer.profiles, error)
               : NULL;
}
