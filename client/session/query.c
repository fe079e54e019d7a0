#include "client/session/query.h"

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/profile/merger.h"
#include "client/rpc/summary.h"
#include "client/session/history.h"
#include "proto/wire.h"

enum {
    PPM_PER_PERCENT = 10000
};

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

GPtrArray *query_unfiltered_profiles(struct session *session, GError **error)
{
    g_autoptr(json_t) parameters = select_unfiltered(session);
    struct reply reply;
    return call_get_profile(session, parameters, &reply, error)
               ? raw_profiles_from_reply(&reply, error)
               : NULL;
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

json_t *query_stacks(struct session *session, GError **error)
{
    if (!history_open_views(session, false, error))
        return NULL;
    g_autoptr(json_t) parameters = session_selection(session);
    json_t *reply = connection_call(session->queries, "GetStacks", parameters, error);
    if (reply && !session->input) {
        g_autoptr(json_t) statuses = session_statuses(session, NULL);
        say_earlier_losses(session, statuses, SUMMARY_OF_THREADS);
    }
    return reply;
}

bool query_check_decoded(struct session *session, GError **error)
{
    g_autoptr(json_t) statuses = session_statuses(session, NULL);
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
                          struct profile_answer *answer, GError **error)
{
    answer->text = connection_keep_taken(session->queries);
    answer->profiles = raw_profiles_within_reply(reply, error);
    return answer->profiles != NULL;
}

static bool get_profiles(struct session *session, json_t *parameters, unsigned parts,
                         struct profile_answer *answer, GError **error)
{
    struct reply reply;
    if (!call_get_profile(session, parameters, &reply, error) ||
        !read_profiles(session, &reply, answer, error))
        return false;
    answer->statuses = session_statuses(session, NULL);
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
    if (!history_open_views(session, true, error))
        return false;
    g_autoptr(json_t) parameters = select_profiles(session, parts);
    if (sum)
        json_object_set_new(parameters, "sum", describe_sum(options, sum));
    return get_profiles(session, parameters, parts, answer, error) &&
           summary_check_decoded(answer->statuses, error) &&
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
                   read_profiles(session, &reply, &answer, error)
               ? profile_merge_all(answer.profiles, error)
               : NULL;
}
