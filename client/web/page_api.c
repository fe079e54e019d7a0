/* Routes for the dashboard's own use: the daemon's status and stacks, and the call tree. */
#include "client/web/routes.h"
#include "proto/wire.h"

struct profile_query {
    struct evhttp_request *http;
    struct encoder *encoder;
};

/* Takes ownership of the value. */
static void respond_json(struct evhttp_request *http, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    response_send(http, "application/json", text, strlen(text));
    free(text);
    json_decref(value);
}

void route_settings(const struct web_request *request)
{
    respond_json(request->http, json_pack("{so}", "socket", wire_text(request->live->socket_path)));
}

static void pass_on(const struct reply *reply, void *http)
{
    g_autoptr(GError) error = NULL;
    if (reply_succeeded(reply, &error))
        response_send(http, "application/json", reply->message, reply->length);
    else
        response_error(http, error);
}

static void pass_on_statuses(json_t *statuses, const GError *error, void *http)
{
    if (statuses)
        respond_json(http, json_pack("{s{sO}}", "parameters", "captures", statuses));
    else
        response_error(http, error);
}

static void on_poll(struct poll_result *polled, unsigned number, const GError *error,
                    void *user_data)
{
    g_autofree struct profile_query *query = user_data;
    if (!polled) {
        response_error(query->http, error);
        return;
    }
    struct encoder_job job = {query->http, .changes = encoder_changes_new(), .page_number = number};
    for (size_t i = 0; i < polled->count; i++)
        encoder_changes_take(job.changes, &polled->captures[i], NULL);
    encoder_add(query->encoder, job);
}

/* NULL if the request has been refused. */
static json_t *read_selection(const struct web_request *request)
{
    g_autoptr(GError) error = NULL;
    json_t *selection = web_request_selection(request, &error);
    if (!selection)
        response_error(request->http, error);
    return selection;
}

void route_status(const struct web_request *request)
{
    g_autoptr(json_t) selection = read_selection(request);
    if (selection)
        web_request_statuses(request->live->queries, selection, pass_on_statuses, request->http);
}

void route_profile(const struct web_request *request)
{
    g_autoptr(json_t) selection = read_selection(request);
    if (!selection)
        return;
    g_autoptr(GError) error = NULL;
    struct page_request asked = {selection, .wants_whole = web_request_value(request, "whole")};
    if (!options_number("after", web_request_value(request, "after"), 0, UINT32_MAX, &asked.after,
                        &error)) {
        response_error(request->http, error);
        return;
    }
    /* The page shows neither call sites nor inlined functions. Its downloads have time. */
    json_object_update_new(
        selection, json_pack("{s{sb} s{sb}}", "sum", "sites", false, "parts", "time", true));
    struct profile_query query = {request->http, request->page_encoder};
    pages_poll(request->pages, asked, on_poll, g_memdup2(&query, sizeof query));
}

void route_stacks(const struct web_request *request)
{
    g_autoptr(json_t) selection = read_selection(request);
    if (selection)
        query_queue_call(request->live->slow_queries, "GetStacks", selection, pass_on,
                         request->http);
}
