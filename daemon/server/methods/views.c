/* OpenView: decodes a span once, for a client that has many questions about it. */
#include "daemon/server/captures/span_query.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/types.h"

struct opening {
    struct span_query spans; /* first, so that its pointer is the opening's */
    struct call *call;
    struct filter filter;
};

static void free_opening(struct opening *opening)
{
    span_query_clear(&opening->spans);
    filter_clear(&opening->filter);
    g_free(opening);
}

static void on_hang_up(struct call *call)
{
    free_opening(call->user_data);
    call_reply(call, NULL);
}

static void on_hurry(struct call *call)
{
    span_query_hurry(call->user_data);
}

static void on_start(struct span_query *spans, bool is_waiting)
{
    if (is_waiting)
        call_continue(((struct opening *)spans)->call, json_pack("{sb}", "waiting", true));
}

static json_t *add_views(const struct span_query *spans, const struct peer *viewer)
{
    g_autoptr(json_t) ids = json_array();
    bool has_views = false;
    for (guint i = 0; i < span_query_count(spans); i++) {
        struct capture *view = span_query_result(spans, i);
        struct capture *source = span_query_source(spans, i);
        has_views |= view != source;
        if (view != source)
            capture_list_add_view(spans->captures, viewer, view,
                                  capture_list_find(spans->captures, capture_settings(source)->id));
        json_array_append_new(ids, json_integer((json_int_t)capture_settings(view)->id));
    }
    return json_pack("{sO*}", "ids", has_views ? ids : NULL);
}

static void on_end(struct span_query *spans, GError *error)
{
    struct call *call = ((struct opening *)spans)->call;
    json_t *reply = error ? NULL : add_views(spans, call->peer);
    free_opening(call->user_data);
    if (error)
        call_fail(call, error);
    else
        call_reply(call, reply);
}

bool method_open_view(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct opening *opening = g_new0(struct opening, 1);
    struct span_query *spans = &opening->spans;
    *spans = (struct span_query){
        .waits = true, .needs_view_ids = true, .on_start = on_start, .on_end = on_end};
    opening->call = call;
    opening->filter = read_filter(fields, &spans->span);
    spans->cpus = opening->filter.cpus;
    g_autoptr(GArray) choices = read_capture_choices(fields);
    if (!fields_finish(fields)) {
        free_opening(opening);
        return false;
    }
    call->user_data = opening;
    call->on_hang_up = on_hang_up;
    call->on_hurry = on_hurry;
    peer_expect_spaces(call->peer);
    span_query_start(spans, captures, call->peer, choices);
    return true;
}
