#include "client/web/web_request.h"

#include "client/rpc/capture_choice.h"
#include "proto/wire.h"

enum {
    MAX_HELD = 64
};

bool web_request_hold(const struct web_request *request, struct held_request *held,
                      void (*end)(struct held_request *))
{
    if (request->held->length >= MAX_HELD) {
        response_text(request->http, HTTP_SERVUNAVAIL, "too many streams and profiles are open");
        return false;
    }
    *held = (struct held_request){.place.data = held, .end = end};
    g_queue_push_tail_link(request->held, &held->place);
    return true;
}

const char *web_request_value(const struct web_request *request, const char *name)
{
    return g_hash_table_lookup(request->query, name);
}

/* A query parameter as a list of one, as the option parser would give it. `list` is the storage. */
static char **list_of(const struct web_request *request, const char *name, char *list[2])
{
    list[0] = g_hash_table_lookup(request->query, name);
    list[1] = NULL;
    return list[0] ? list : NULL;
}

json_t *web_request_selection(const struct web_request *request, GError **error)
{
    char *lists[6][2];
    struct filter_options options = {
        .pids = list_of(request, "pid", lists[0]),
        .tids = list_of(request, "tid", lists[1]),
        .cpus = list_of(request, "cpu", lists[2]),
        .comms = list_of(request, "comms", lists[3]),
        .dsos = list_of(request, "dsos", lists[4]),
        .symbols = list_of(request, "symbols", lists[5]),
        .time = g_hash_table_lookup(request->query, "time"),
    };
    json_t *filter = filter_build(&options, error);
    if (!filter)
        return NULL;
    json_t *selection = json_deep_copy(request->live->selection);
    json_object_update_missing(filter, json_object_get(selection, "filter"));
    json_object_set_new(selection, "filter", filter);
    if (web_request_value(request, "capture"))
        capture_choice_set(selection, list_of(request, "capture", lists[0]));
    if (web_request_value(request, "ids")) {
        g_auto(GStrv) ids = g_strsplit(web_request_value(request, "ids"), " ", -1);
        capture_choice_set(selection, ids);
    }
    return selection;
}

struct status_query {
    json_t *selection;
    statuses_handler handler;
    void *user_data;
};

static void on_statuses(const struct reply *reply, void *user_data)
{
    g_autofree struct status_query *query = user_data;
    g_autoptr(json_t) selection = query->selection;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) parameters = reply_parse(reply, &error);
    if (g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_NO_SUCH_CAPTURE))
        g_clear_error(&error);
    g_autoptr(json_t) statuses =
        capture_choice_pick(selection, json_object_get(parameters, "captures"));
    query->handler(error ? NULL : statuses, error, query->user_data);
}

/* The daemon refuses a list of captures if one is missing, so ask for all and pick from those. */
void web_request_statuses(struct query_queue *queries, const json_t *selection,
                          statuses_handler handler, void *user_data)
{
    struct status_query query = {json_deep_copy(selection), handler, user_data};
    g_autoptr(json_t) parameters =
        json_pack("{sO* sO*}", "capture", json_object_get(selection, "capture"), "filter",
                  json_object_get(selection, "filter"));
    if (!json_object_get(selection, "capture"))
        capture_choice_list_also(parameters, selection);
    query_queue_call(queries, "GetStatus", parameters, on_statuses,
                     g_memdup2(&query, sizeof query));
}
