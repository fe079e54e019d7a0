#include "client/live/survey.h"

#include "client/commands/query.h"
#include "client/commands/summary.h"
#include "client/profile/column.h"
#include "proto/wire.h"

struct surveyor {
    Link *link;
    json_t *parameters;
    json_t *earlier;
    json_t *survey;
    unsigned awaited;
    GError *error;
    survey_handler handler;
    void *context;
};

static bool agree(const json_t *one, const json_t *other, const char *key)
{
    const json_t *value = json_object_get(one, key);
    return value ? json_equal(value, json_object_get(other, key)) : !json_object_get(other, key);
}

json_t *survey_find(const json_t *survey, const json_t *status)
{
    for (size_t i = 0; i < json_array_size(survey); i++) {
        json_t *entry = json_array_get(survey, i);
        const json_t *other = json_object_get(entry, "status");
        if (agree(status, other, "id") && agree(status, other, "opened") &&
            agree(status, other, "capture"))
            return entry;
    }
    return NULL;
}

/* A capture may have been dropped since its status, or its name taken. It stays as it last was. */
static void fill_holes(struct surveyor *surveyor)
{
    for (size_t i = json_array_size(surveyor->survey); i-- > 0;) {
        const json_t *entry = json_array_get(surveyor->survey, i);
        if (json_object_get(entry, "profile"))
            continue;
        json_t *earlier = survey_find(surveyor->earlier, json_object_get(entry, "status"));
        if (earlier)
            json_array_set(surveyor->survey, i, earlier);
        else
            json_array_remove(surveyor->survey, i);
    }
}

static void count_reply(struct surveyor *surveyor)
{
    if (--surveyor->awaited > 0)
        return;
    fill_holes(surveyor);
    json_decref(surveyor->parameters);
    json_decref(surveyor->earlier);
    surveyor->handler(surveyor->error ? NULL : surveyor->survey, surveyor->error,
                      surveyor->context);
    json_decref(surveyor->survey);
    g_clear_error(&surveyor->error);
    g_free(surveyor);
}

static void on_profiles(const struct reply *reply, void *context)
{
    struct surveyor *surveyor = context;
    g_autoptr(json_t) parameters = NULL;
    if (!surveyor->error && !reply_lacks_capture(reply) && reply_succeeded(reply, &surveyor->error))
        parameters = column_parse_reply(reply->message, &surveyor->error);
    const json_t *profiles = json_object_get(parameters, "profiles");
    for (size_t i = 0; i < json_array_size(profiles); i++) {
        json_t *profile = json_array_get(profiles, i);
        for (size_t j = 0; j < json_array_size(surveyor->survey); j++) {
            json_t *entry = json_array_get(surveyor->survey, j);
            if (!json_object_get(entry, "profile") &&
                agree(profile, json_object_get(entry, "status"), "id"))
                json_object_set(entry, "profile", profile);
        }
    }
    count_reply(surveyor);
}

static void ask_for_profiles(struct surveyor *surveyor, json_t *name)
{
    if (name)
        json_object_set(surveyor->parameters, "capture", name);
    else
        json_object_del(surveyor->parameters, "capture");
    surveyor->awaited++;
    link_call(surveyor->link, "GetProfile", surveyor->parameters, on_profiles, surveyor);
}

static bool has_namesake(const json_t *captures, const json_t *status)
{
    for (size_t i = 0; i < json_array_size(captures); i++) {
        const json_t *other = json_array_get(captures, i);
        if (other != status && agree(status, other, "capture") &&
            (summary_number(other, "id") > summary_number(status, "id") ||
             !agree(status, other, "uid")))
            return true;
    }
    return false;
}

/* These calls share the status's connection, so no other daemon can answer them. */
static void on_status(const struct reply *reply, void *context)
{
    struct surveyor *surveyor = context;
    g_autoptr(json_t) parameters = reply_parse(reply, &surveyor->error);
    const json_t *captures = json_object_get(parameters, "captures");
    g_autoptr(json_t) names = json_array();
    bool names_suffice = true;
    for (size_t i = 0; i < json_array_size(captures); i++) {
        json_t *status = json_array_get(captures, i);
        if (json_object_get(surveyor->parameters, "capture") &&
            !agree(surveyor->parameters, status, "capture"))
            continue;
        json_t *earlier = survey_find(surveyor->earlier, status);
        if (g_str_equal(summary_text(json_object_get(earlier, "status"), "state", ""), "closed")) {
            json_array_append(surveyor->survey, earlier);
            continue;
        }
        json_array_append_new(surveyor->survey, json_pack("{sO}", "status", status));
        json_array_append(names, json_object_get(status, "capture"));
        names_suffice &= !has_namesake(captures, status);
    }
    for (size_t i = 0; names_suffice && i < json_array_size(names); i++)
        ask_for_profiles(surveyor, json_array_get(names, i));
    if (!names_suffice)
        ask_for_profiles(surveyor, NULL);
    count_reply(surveyor);
}

void survey_take(Link *link, json_t *parameters, json_t *earlier, survey_handler handler,
                 void *context)
{
    struct surveyor *surveyor = g_new(struct surveyor, 1);
    *surveyor = (struct surveyor){
        .link = link,
        .parameters = json_copy(parameters),
        .earlier = json_incref(earlier),
        .survey = json_array(),
        .awaited = 1,
        .handler = handler,
        .context = context,
    };
    query_ask_for(surveyor->parameters, 0);
    g_autoptr(json_t) threads = json_pack("{sO*}", "filter", json_object_get(parameters, "filter"));
    link_call(link, "GetStatus", threads, on_status, surveyor);
}
