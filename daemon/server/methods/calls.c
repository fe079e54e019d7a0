/* GetCalls: how long calls took, from history. */
#include "daemon/capture/status.h"
#include "daemon/render/call_durations.h"
#include "daemon/render/slowest_calls.h"
#include "daemon/server/captures/span_query.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/types.h"

enum {
    MAX_SLOWEST = 100000
};

struct calls_query {
    struct subscriber subscriber; /* first, so that its pointer is the query's */
    struct span_query spans;
    struct call *call;
    struct naming naming;
    bool with_histograms;
    size_t max_size;
    /* It has one of these two. */
    struct call_durations *durations;
    struct slowest_calls *slowest;
};

static struct sink *open_durations(struct subscriber *subscriber,
                                   struct sink_setup *setup G_GNUC_UNUSED)
{
    return call_durations_open_sink(((struct calls_query *)subscriber)->durations,
                                    &subscriber->request);
}

static struct sink *open_slowest(struct subscriber *subscriber, struct sink_setup *setup)
{
    return slowest_calls_open_sink(((struct calls_query *)subscriber)->slowest,
                                   &subscriber->request, setup);
}

static void destroy(struct subscriber *subscriber)
{
    g_autofree struct calls_query *query = (struct calls_query *)subscriber;
    g_clear_pointer(&query->durations, call_durations_free);
    g_clear_pointer(&query->slowest, slowest_calls_free);
}

static void conclude(struct call *call, GError *error)
{
    struct calls_query *query = call->user_data;
    span_query_clear(&query->spans);
    subscriber_release(&query->subscriber);
    call_conclude(call, error);
}

static void on_hang_up(struct call *call)
{
    conclude(call, NULL);
}

static void on_hurry(struct call *call)
{
    span_query_hurry(&((struct calls_query *)call->user_data)->spans);
}

static bool write_reply(struct call *call, GError **error)
{
    struct calls_query *query = call->user_data;
    struct json_writer reply = call_begin_written_reply();
    if (query->slowest) {
        slowest_calls_write(query->slowest, &reply);
    } else if (!call_durations_write(query->durations, &query->naming, query->with_histograms,
                                     &reply, error)) {
        json_writer_clear(&reply);
        return false;
    }
    json_writer_begin_array(&reply, "statuses");
    for (guint i = 0; i < span_query_count(&query->spans); i++) {
        g_autoptr(json_t) status = capture_status(span_query_result(&query->spans, i));
        json_writer_tree(&reply, NULL, status);
    }
    json_writer_end_array(&reply);
    return call_prepare_written_reply(call, &reply, query->max_size, error);
}

static void on_start(struct span_query *spans, bool is_waiting)
{
    if (is_waiting)
        call_continue(((struct calls_query *)spans->subscriber)->call,
                      json_pack("{sb}", "waiting", true));
}

static void on_end(struct span_query *spans, GError *error)
{
    struct call *call = ((struct calls_query *)spans->subscriber)->call;
    if (error)
        conclude(call, error);
    else
        call_on_worker(call, write_reply, conclude);
}

static struct calls_query *read_query(struct call *call, struct fields *fields)
{
    static const struct subscriber_methods of_durations = {
        open_durations, call_durations_close_sink, .destroy = destroy};
    static const struct subscriber_methods of_slowest = {open_slowest, slowest_calls_close_sink,
                                                         .destroy = destroy};
    struct calls_query *query = g_new0(struct calls_query, 1);
    struct budget *budget = call->peer->identity.budget;
    int64_t slowest = fields_number(fields, "slowest", OPTIONAL, MAX_SLOWEST);
    int64_t shortest = fields_number(fields, "min_duration", OPTIONAL, INT64_MAX);
    query->call = call;
    query->naming = read_naming(fields);
    query->with_histograms = fields_bool(fields, "histogram", false);
    query->max_size = call_reply_room(call);
    if (slowest > 0)
        query->slowest = slowest_calls_new((size_t)slowest, query->naming, query->max_size);
    else
        query->durations = call_durations_new(budget);

    struct subscriber *subscriber = &query->subscriber;
    subscriber_init(subscriber, budget, query->slowest ? &of_slowest : &of_durations);
    subscriber->backlog_limit = SIZE_MAX;
    subscriber->request.calls = true;
    subscriber->request.call_chains = query->slowest != NULL;
    subscriber->request.shortest_call = MAX(shortest, 0);
    query->spans = (struct span_query){
        .subscriber = subscriber, .waits = true, .on_start = on_start, .on_end = on_end};
    subscriber->request.filter = read_filter(fields, &query->spans.span);
    return query;
}

bool method_get_calls(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct calls_query *query = read_query(call, fields);
    g_autoptr(GArray) choices = read_capture_choices(fields);
    if (!fields_finish(fields)) {
        subscriber_release(&query->subscriber);
        return false;
    }
    call->user_data = query;
    call->on_hang_up = on_hang_up;
    call->on_hurry = on_hurry;
    peer_expect_spaces(call->peer);
    span_query_start(&query->spans, captures, call->peer, choices);
    return true;
}
