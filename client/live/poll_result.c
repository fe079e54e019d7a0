#include "client/live/poll_result.h"

#include "client/base/member.h"
#include "client/rpc/capture_choice.h"
#include "client/session/query.h"
#include "proto/wire.h"

struct polled_capture *polled_capture_new(struct polled_capture fields)
{
    return g_atomic_rc_box_dup(sizeof fields, &fields);
}

struct polled_capture *polled_capture_retain(struct polled_capture *capture)
{
    return g_atomic_rc_box_acquire(capture);
}

static void clear_capture(void *pointer)
{
    struct polled_capture *capture = pointer;
    json_decref(capture->status);
    json_decref(capture->naming);
    json_decref(capture->comms);
    raw_profile_free(capture->profile);
}

void polled_capture_release(struct polled_capture *capture)
{
    g_atomic_rc_box_release_full(capture, clear_capture);
}

bool polled_capture_is_closed(const struct polled_capture *capture)
{
    return capture && g_str_equal(member_text(capture->status, "state", ""), "closed");
}

static bool agree(const json_t *one, const json_t *other, const char *key)
{
    const json_t *value = json_object_get(one, key);
    return value ? json_equal(value, json_object_get(other, key)) : !json_object_get(other, key);
}

bool polled_capture_matches(const struct polled_capture *capture, const json_t *status)
{
    return agree(status, capture->status, "id") && agree(status, capture->status, "opened") &&
           agree(status, capture->status, "capture");
}

struct poll_result *poll_result_new(void)
{
    return g_atomic_rc_box_new0(struct poll_result);
}

struct poll_result *poll_result_retain(struct poll_result *result)
{
    return result ? g_atomic_rc_box_acquire(result) : NULL;
}

static void clear_result(void *pointer)
{
    struct poll_result *result = pointer;
    for (size_t i = 0; i < result->count; i++)
        polled_capture_release(result->captures[i]);
    g_free(result->captures);
}

void poll_result_release(struct poll_result *result)
{
    if (result)
        g_atomic_rc_box_release_full(result, clear_result);
}

void poll_result_add(struct poll_result *result, struct polled_capture *capture)
{
    result->captures = g_renew(struct polled_capture *, result->captures, result->count + 1);
    result->captures[result->count++] = polled_capture_retain(capture);
}

struct polled_capture *poll_result_find(const struct poll_result *result, const json_t *status)
{
    for (size_t i = 0; result && i < result->count; i++) {
        if (polled_capture_matches(result->captures[i], status))
            return result->captures[i];
    }
    return NULL;
}

json_t *poll_result_statuses(const struct poll_result *result)
{
    json_t *statuses = json_array();
    for (size_t i = 0; i < result->count; i++)
        json_array_append(statuses, result->captures[i]->status);
    return statuses;
}

/* A poll that is under way. */
struct poller {
    struct query_queue *queries;
    struct poll_request request; /* with its own parameters, and a reference to `earlier` */
    json_t *comms;
    struct poll_result *listed; /* a capture has no profile until that arrives */
    GQueue asked;               /* those whose profiles are awaited, in order */
    GError *error;
    poll_handler handler;
    void *user_data;
};

/* A capture that was not fetched, or has been dropped since its status, stays as it last was. */
static struct poll_result *gather_result(const struct poller *poller)
{
    struct poll_result *result = poll_result_new();
    for (size_t i = 0; i < poller->listed->count; i++) {
        struct polled_capture *capture = poller->listed->captures[i];
        if (!capture->profile)
            capture = poll_result_find(poller->request.earlier, capture->status);
        if (capture)
            poll_result_add(result, capture);
    }
    return result;
}

static void finish_if_answered(struct poller *poller)
{
    if (poller->asked.length > 0)
        return;
    g_autoptr(PollResult) result = poller->error ? NULL : gather_result(poller);
    json_decref(poller->request.parameters);
    poll_result_release(poller->request.earlier);
    poll_result_release(poller->listed);
    json_decref(poller->comms);
    poller->handler(result, poller->error, poller->user_data);
    g_clear_error(&poller->error);
    g_free(poller);
}

static void take_profile(struct poller *poller, struct polled_capture *capture,
                         const struct reply *reply)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) profiles =
        raw_profiles_from_reply(reply, poller->request.keeps_text, NULL, &error);
    if (profiles)
        capture->profile = profiles->len > 0 ? g_ptr_array_steal_index(profiles, 0) : NULL;
    else if (poller->request.on_too_large &&
             g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LIMIT))
        poller->request.on_too_large(capture->status, error, poller->user_data);
    else if (!g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_NO_SUCH_CAPTURE))
        poller->error = g_steal_pointer(&error);
}

static void on_profile(const struct reply *reply, void *user_data)
{
    struct poller *poller = user_data;
    struct polled_capture *capture = g_queue_pop_head(&poller->asked);
    if (!poller->error)
        take_profile(poller, capture, reply);
    finish_if_answered(poller);
}

static void ask_for_profile(struct poller *poller, struct polled_capture *capture)
{
    g_autoptr(json_t) parameters = json_copy(poller->request.parameters);
    capture_choice_set_id(parameters, member_number(capture->status, "id"));
    g_queue_push_tail(&poller->asked, capture);
    query_queue_call(poller->queries, "GetProfile", parameters, on_profile, poller);
}

/*
 * The profiles are requested on the same connection as the status, so they come from the same
 * daemon.
 */
static void on_status(const struct reply *reply, void *user_data)
{
    struct poller *poller = user_data;
    const struct poll_request *request = &poller->request;
    g_autoptr(json_t) parameters = reply_parse(reply, &poller->error);
    const json_t *statuses = json_object_get(parameters, "captures");
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        json_t *status = json_array_get(statuses, i);
        if (!capture_choice_include(request->parameters, status))
            continue;
        struct polled_capture *capture = polled_capture_new((struct polled_capture){
            .status = json_incref(status),
            .naming = json_incref(json_object_get(request->parameters, "naming")),
            .comms = json_incref(poller->comms),
        });
        poll_result_add(poller->listed, capture);
        if (!polled_capture_is_closed(poll_result_find(request->earlier, status)) &&
            (polled_capture_is_closed(capture) || !request->only_closed))
            ask_for_profile(poller, capture);
        polled_capture_release(capture);
    }
    finish_if_answered(poller);
}

void poll_result_fetch(struct query_queue *queries, struct poll_request request,
                       poll_handler handler, void *user_data)
{
    struct poller *poller = g_new(struct poller, 1);
    *poller = (struct poller){
        .queries = queries,
        .request = request,
        .listed = poll_result_new(),
        .handler = handler,
        .user_data = user_data,
    };
    json_t *parameters = poller->request.parameters = json_copy(request.parameters);
    poll_result_retain(request.earlier);
    query_ask_for(parameters, 0);
    g_autoptr(json_t) filter = json_copy(json_object_get(request.parameters, "filter"));
    if (request.filters_names_later && json_object_get(filter, "comms")) {
        poller->comms = json_incref(json_object_get(filter, "comms"));
        json_object_del(filter, "comms");
        json_object_set(parameters, "filter", filter);
    }
    g_autoptr(json_t) threads =
        json_pack("{sO*}", "filter", json_object_get(request.parameters, "filter"));
    query_queue_call(queries, "GetStatus", threads, on_status, poller);
}
