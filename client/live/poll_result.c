#include "client/live/poll_result.h"

#include "client/base/member.h"
#include "client/rpc/capture_choice.h"
#include "client/session/query.h"
#include "proto/wire.h"

static bool is_closed(const json_t *status)
{
    return g_str_equal(member_text(status, "state", ""), "closed");
}

bool polled_capture_is_closed(const struct polled_capture *capture)
{
    return capture && is_closed(capture->status);
}

static bool agree(const json_t *one, const json_t *other, const char *key)
{
    return json_equal(json_object_get(one, key), json_object_get(other, key));
}

bool poll_is_same_capture(const json_t *status, const json_t *other)
{
    return agree(status, other, "id") && agree(status, other, "opened") &&
           agree(status, other, "capture");
}

struct poll_result *poll_result_new(void)
{
    return g_new0(struct poll_result, 1);
}

void poll_result_free(struct poll_result *result)
{
    if (!result)
        return;
    for (size_t i = 0; i < result->count; i++) {
        json_decref(result->captures[i].status);
        g_free(result->captures[i].reading);
    }
    g_free(result->captures);
    g_free(result);
}

static void append(struct poll_result *result, struct polled_capture capture)
{
    json_incref(capture.status);
    result->captures = g_renew(struct polled_capture, result->captures, result->count + 1);
    result->captures[result->count++] = capture;
}

void poll_result_add(struct poll_result *result, json_t *status, int64_t bookmark)
{
    append(result, (struct polled_capture){.status = status, .bookmark = bookmark});
}

struct polled_capture *poll_result_find(const struct poll_result *result, const json_t *status)
{
    for (size_t i = 0; result && i < result->count; i++) {
        if (poll_is_same_capture(result->captures[i].status, status))
            return &result->captures[i];
    }
    return NULL;
}

json_t *poll_result_statuses(const struct poll_result *result)
{
    json_t *statuses = json_array();
    for (size_t i = 0; i < result->count; i++)
        json_array_append(statuses, result->captures[i].status);
    return statuses;
}

/* A capture in a poll that is under way. */
struct listed_capture {
    struct polled_capture now;
    const struct polled_capture *before; /* or NULL */
    bool is_read;
};

struct poller {
    struct query_queue *queries;
    struct poll_request request; /* with its own parameters, and no `earlier` */
    struct poll_result *earlier; /* a copy */
    json_t *statuses;
    struct listed_capture *listed;
    size_t listed_count;
    GQueue asked; /* those whose readings are awaited, in order */
    GError *error;
    poll_handler handler;
    void *user_data;
};

/* A capture that was not read, or has been dropped since its status, stays as it last was. */
static struct poll_result *gather_result(const struct poller *poller)
{
    struct poll_result *result = poll_result_new();
    for (size_t i = 0; i < poller->listed_count; i++) {
        const struct listed_capture *capture = &poller->listed[i];
        if (capture->is_read)
            append(result, capture->now);
        else if (capture->before)
            append(result, *capture->before);
    }
    return result;
}

static void finish_if_answered(struct poller *poller)
{
    if (poller->asked.length > 0)
        return;
    struct poll_result *result = gather_result(poller);
    if (poller->error)
        g_clear_pointer(&result, poll_result_free);
    json_decref(poller->request.parameters);
    poll_result_free(poller->earlier);
    json_decref(poller->statuses);
    g_free(poller->listed);
    poller->handler(result, poller->error, poller->user_data);
    g_clear_error(&poller->error);
    g_free(poller);
}

struct answer {
    struct json_span reading;
    int64_t bookmark;
    bool is_whole;
};

/* Of GetChanges, or of GetProfile for one capture. */
static void read_answer(struct scanner *scanner, void *user_data)
{
    enum {
        WHOLE,
        BOOKMARK,
        PROFILE,
        PROFILES,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("whole"), JSON_KEY("bookmark"),
                                            JSON_KEY("profile"), JSON_KEY("profiles")};
    struct answer *answer = user_data;
    for (struct json_member member = {0}; scanner_next_member(scanner, keys, COUNT, &member);) {
        if (member.index == PROFILES) {
            while (scanner_next_element(scanner))
                answer->reading = scanner_take(scanner);
            continue;
        }
        struct json_span value = scanner_take(scanner);
        if (member.index == WHOLE)
            answer->is_whole = json_span_equals(value, "true");
        else if (member.index == BOOKMARK)
            answer->bookmark = json_span_integer(value, 0);
        else if (member.index == PROFILE)
            answer->reading = value;
    }
}

static void take_reading(struct poller *poller, struct listed_capture *capture,
                         const struct reply *reply)
{
    g_autoptr(GError) error = NULL;
    struct answer answer = {.is_whole = true};
    capture->is_read = reply_scan(reply, read_answer, &answer, &error);
    if (capture->is_read) {
        capture->now.reading = g_strndup(answer.reading.at, answer.reading.length);
        capture->now.bookmark = answer.bookmark;
        capture->now.is_whole = answer.is_whole;
    } else if (poller->request.on_too_large &&
               g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LIMIT)) {
        poller->request.on_too_large(capture->now.status, error, poller->user_data);
    } else if (!g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_NO_SUCH_CAPTURE)) {
        poller->error = g_steal_pointer(&error);
    }
}

static void on_reading(const struct reply *reply, void *user_data)
{
    struct poller *poller = user_data;
    struct listed_capture *capture = g_queue_pop_head(&poller->asked);
    if (!poller->error)
        take_reading(poller, capture, reply);
    finish_if_answered(poller);
}

static void ask_for_reading(struct poller *poller, struct listed_capture *capture)
{
    json_int_t id = member_number(capture->now.status, "id");
    json_int_t since = capture->before ? capture->before->bookmark : 0;
    bool is_last = poller->request.is_last || polled_capture_is_closed(&capture->now);
    g_autoptr(json_t) parameters = json_copy(poller->request.parameters);
    g_queue_push_tail(&poller->asked, capture);
    if (is_last && since == 0) {
        capture_choice_set_id(parameters, id);
        query_queue_call(poller->queries, "GetProfile", parameters, on_reading, poller);
        return;
    }
    capture_choice_set(parameters, (char *[]){NULL});
    json_object_update_new(parameters, json_pack("{sI sI sb sb}", "id", id, "since", since, "last",
                                                 is_last, "from_now", poller->request.from_now));
    query_queue_call(poller->queries, "GetChanges", parameters, on_reading, poller);
}

/*
 * The readings are requested on the same connection as the status, so they come from the same
 * daemon.
 */
static void on_status(const struct reply *reply, void *user_data)
{
    struct poller *poller = user_data;
    const struct poll_request *request = &poller->request;
    g_autoptr(json_t) parameters = reply_parse(reply, &poller->error);
    poller->statuses = json_incref(json_object_get(parameters, "captures"));
    poller->listed = g_new0(struct listed_capture, json_array_size(poller->statuses));
    for (size_t i = 0; i < json_array_size(poller->statuses); i++) {
        json_t *status = json_array_get(poller->statuses, i);
        if (!capture_choice_include(request->parameters, status))
            continue;
        struct listed_capture *capture = &poller->listed[poller->listed_count++];
        capture->now.status = status;
        capture->before = poll_result_find(poller->earlier, status);
        if (request->from_now && is_closed(status))
            capture->is_read = true;
        else if (!polled_capture_is_closed(capture->before) &&
                 (is_closed(status) || !request->only_closed))
            ask_for_reading(poller, capture);
    }
    finish_if_answered(poller);
}

/* A new copy of the parameters' filter, which may be changed. */
static json_t *copy_filter(const json_t *parameters)
{
    return json_copy(json_object_get(parameters, "filter")) ?: json_object();
}

void poll_result_fetch(struct query_queue *queries, struct poll_request request,
                       poll_handler handler, void *user_data)
{
    struct poller *poller = g_new(struct poller, 1);
    *poller = (struct poller){
        .queries = queries,
        .request = request,
        .earlier = poll_result_new(),
        .handler = handler,
        .user_data = user_data,
    };
    poller->request.earlier = NULL;
    for (size_t i = 0; request.earlier && i < request.earlier->count; i++)
        poll_result_add(poller->earlier, request.earlier->captures[i].status,
                        request.earlier->captures[i].bookmark);
    json_t *parameters = poller->request.parameters = json_copy(request.parameters);
    if (request.filters_names_later) {
        json_t *filter = copy_filter(parameters);
        json_object_del(filter, "comms");
        json_object_set_new(parameters, "filter", filter);
    }
    json_t *listed = copy_filter(request.parameters);
    if (!request.lists_threads)
        json_object_set_new(listed, "tids", json_array());
    g_autoptr(json_t) question = json_pack("{so}", "filter", listed);
    capture_choice_list_also(question, request.parameters);
    query_queue_call(queries, "GetStatus", question, on_status, poller);
}
