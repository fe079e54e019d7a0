#include "client/live/poll_result.h"

#include "client/base/member.h"
#include "client/profile/column.h"
#include "client/rpc/capture_choice.h"
#include "client/session/query.h"
#include "proto/wire.h"

struct poller {
    struct query_queue *queries;
    json_t *parameters;
    json_t *earlier;
    bool only_closed;
    json_t *comms;
    GQueue asked; /* the entries whose profiles are awaited, in order */
    void (*on_too_large)(const json_t *status, const GError *error, void *user_data);
    json_t *polled;
    unsigned awaited;
    GError *error;
    poll_handler handler;
    void *user_data;
};

static bool agree(const json_t *one, const json_t *other, const char *key)
{
    const json_t *value = json_object_get(one, key);
    return value ? json_equal(value, json_object_get(other, key)) : !json_object_get(other, key);
}

json_t *poll_result_find(const json_t *polled, const json_t *status)
{
    for (size_t i = 0; i < json_array_size(polled); i++) {
        json_t *entry = json_array_get(polled, i);
        const json_t *other = json_object_get(entry, "status");
        if (agree(status, other, "id") && agree(status, other, "opened") &&
            agree(status, other, "capture"))
            return entry;
    }
    return NULL;
}

bool polled_capture_is_closed(const json_t *entry)
{
    return g_str_equal(member_text(json_object_get(entry, "status"), "state", ""), "closed");
}

json_t *poll_result_statuses(const json_t *polled)
{
    json_t *statuses = json_array();
    for (size_t i = 0; i < json_array_size(polled); i++)
        json_array_append(statuses, json_object_get(json_array_get(polled, i), "status"));
    return statuses;
}

/* A capture that was not fetched, or has been dropped since its status, stays as it last was. */
static void fill_holes(struct poller *poller)
{
    for (size_t i = json_array_size(poller->polled); i-- > 0;) {
        const json_t *entry = json_array_get(poller->polled, i);
        if (json_object_get(entry, "profile"))
            continue;
        json_t *earlier = poll_result_find(poller->earlier, json_object_get(entry, "status"));
        if (earlier)
            json_array_set(poller->polled, i, earlier);
        else
            json_array_remove(poller->polled, i);
    }
}

static void count_reply(struct poller *poller)
{
    if (--poller->awaited > 0)
        return;
    fill_holes(poller);
    json_decref(poller->parameters);
    json_decref(poller->earlier);
    json_decref(poller->comms);
    poller->handler(poller->error ? NULL : poller->polled, poller->error, poller->user_data);
    json_decref(poller->polled);
    g_clear_error(&poller->error);
    g_free(poller);
}

static void on_profiles(const struct reply *reply, void *user_data)
{
    struct poller *poller = user_data;
    g_autoptr(json_t) parameters = NULL;
    if (!poller->error && reply_succeeded(reply, &poller->error))
        parameters = column_parse_reply(reply->message, &poller->error);
    if (g_error_matches(poller->error, CONNECTION_ERROR, CONNECTION_ERROR_NO_SUCH_CAPTURE))
        g_clear_error(&poller->error);
    json_t *entry = g_queue_pop_head(&poller->asked);
    if (poller->on_too_large &&
        g_error_matches(poller->error, CONNECTION_ERROR, CONNECTION_ERROR_LIMIT)) {
        poller->on_too_large(json_object_get(entry, "status"), poller->error, poller->user_data);
        g_clear_error(&poller->error);
    }
    json_t *profile = json_array_get(json_object_get(parameters, "profiles"), 0);
    if (profile)
        json_object_set(entry, "profile", profile);
    count_reply(poller);
}

static void ask_for_profile(struct poller *poller, json_t *entry)
{
    g_autoptr(json_t) parameters = json_copy(poller->parameters);
    capture_choice_set_id(parameters, member_number(json_object_get(entry, "status"), "id"));
    poller->awaited++;
    g_queue_push_tail(&poller->asked, entry);
    query_queue_call(poller->queries, "GetProfile", parameters, on_profiles, poller);
}

/* These calls share the status's connection, so no other daemon can answer them. */
static void on_status(const struct reply *reply, void *user_data)
{
    struct poller *poller = user_data;
    g_autoptr(json_t) parameters = reply_parse(reply, &poller->error);
    const json_t *captures = json_object_get(parameters, "captures");
    for (size_t i = 0; i < json_array_size(captures); i++) {
        json_t *status = json_array_get(captures, i);
        if (!capture_choice_include(poller->parameters, status))
            continue;
        json_t *entry = json_pack("{sO sO* sO*}", "status", status, "comms", poller->comms,
                                  "naming", json_object_get(poller->parameters, "naming"));
        json_array_append_new(poller->polled, entry);
        if (!polled_capture_is_closed(poll_result_find(poller->earlier, status)) &&
            (polled_capture_is_closed(entry) || !poller->only_closed))
            ask_for_profile(poller, entry);
    }
    count_reply(poller);
}

void poll_result_fetch(struct query_queue *queries, struct poll_order order, poll_handler handler,
                       void *user_data)
{
    struct poller *poller = g_new(struct poller, 1);
    *poller = (struct poller){
        .queries = queries,
        .parameters = json_copy(order.parameters),
        .earlier = json_incref(order.earlier),
        .only_closed = order.only_closed,
        .on_too_large = order.on_too_large,
        .polled = json_array(),
        .awaited = 1,
        .handler = handler,
        .user_data = user_data,
    };
    query_ask_for(poller->parameters, 0);
    g_autoptr(json_t) filter = json_copy(json_object_get(order.parameters, "filter"));
    if (order.filters_names_later && json_object_get(filter, "comms")) {
        poller->comms = json_incref(json_object_get(filter, "comms"));
        json_object_del(filter, "comms");
        json_object_set(poller->parameters, "filter", filter);
    }
    g_autoptr(json_t) threads =
        json_pack("{sO*}", "filter", json_object_get(order.parameters, "filter"));
    query_queue_call(queries, "GetStatus", threads, on_status, poller);
}
