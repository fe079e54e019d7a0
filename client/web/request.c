#include "client/web/request.h"

#include "proto/wire.h"

enum {
    MAX_HELD = 64
};

bool request_hold(const struct request *request, struct held *held, void (*end)(struct held *))
{
    if (request->held->length >= MAX_HELD) {
        respond_text(request->http, HTTP_SERVUNAVAIL, "too many streams and profiles are open");
        return false;
    }
    *held = (struct held){.place.data = held, .end = end};
    g_queue_push_tail_link(request->held, &held->place);
    return true;
}

const char *request_value(const struct request *request, const char *name)
{
    return g_hash_table_lookup(request->query, name);
}

/* As the option parser would give it. The caller lends the room. */
static char **list_of(const struct request *request, const char *name, char *list[2])
{
    list[0] = g_hash_table_lookup(request->query, name);
    list[1] = NULL;
    return list[0] ? list : NULL;
}

json_t *request_selection(const struct request *request, GError **error)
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
    if (request_value(request, "capture"))
        json_object_set_new(selection, "capture", wire_text(request_value(request, "capture")));
    return selection;
}
