/* The profile as pprof: all of it, or what is decoded in the next seconds. */
#include "client/commands/query.h"
#include "client/live/survey.h"
#include "client/web/routes.h"
#include "proto/wire.h"

enum {
    MAX_SPAN_SECONDS = 3600,
    NANOSECONDS_PER_MICROSECOND = 1000,
};

/* A profile of the next so many seconds. */
struct span {
    struct held held; /* until the time is up; then the link ends it */
    GQueue *queue;
    struct evhttp_request *http;
    Link *link;
    Encoder *encoder;
    json_t *parameters;
    json_t *start;
    int64_t start_micros;
    double seconds;
    struct event *timer;
};

struct download {
    struct evhttp_request *http;
    Encoder *encoder;
};

static void on_whole_profile(const struct reply *reply, void *context)
{
    g_autofree struct download *download = context;
    g_autoptr(GError) error = NULL;
    struct pprof_options options = {.time_nanos = g_get_real_time() * NANOSECONDS_PER_MICROSECOND};
    if (reply_succeeded(reply, &error))
        encoder_add_reply(download->encoder, download->http, reply->message, options);
    else
        respond_error(download->http, error, reply);
}

static void free_span(struct span *span)
{
    event_free(span->timer);
    json_decref(span->parameters);
    json_decref(span->start);
    g_free(span);
}

static void on_span_end(json_t *survey, const GError *failure, void *context)
{
    struct span *span = context;
    struct pprof_options options = {
        .time_nanos = span->start_micros * NANOSECONDS_PER_MICROSECOND,
        .duration_nanos = (int64_t)(span->seconds * 1e9),
        .no_thread_ids = true,
    };
    if (survey)
        encoder_add_interval(span->encoder, span->http, span->start, survey, options);
    else
        respond_error(span->http, failure, NULL);
    free_span(span);
}

static void on_span_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *context)
{
    struct span *span = context;
    g_queue_unlink(span->queue, &span->held.place);
    survey_take(span->link, span->parameters, span->start, on_span_end, span);
}

static void on_span_start(json_t *survey, const GError *failure, void *context)
{
    struct span *span = context;
    if (!survey) {
        g_queue_unlink(span->queue, &span->held.place);
        on_span_end(NULL, failure, span);
        return;
    }
    span->start = json_incref(survey);
    double spent = (double)(g_get_real_time() - span->start_micros) / G_USEC_PER_SEC;
    live_set_timer(span->timer, span->seconds - MAX(spent, 0));
}

static void abandon_span(struct held *held)
{
    struct span *span = (struct span *)held;
    g_queue_unlink(span->queue, &held->place);
    respond_text(span->http, HTTP_SERVUNAVAIL, "auxtrace is stopping");
    free_span(span);
}

static void start_span(const struct request *request, json_t *parameters, double seconds)
{
    struct span *span = g_new(struct span, 1);
    *span = (struct span){
        .queue = request->held,
        .http = request->http,
        .link = request->live->slow_link,
        .encoder = request->encoder,
        .parameters = json_incref(parameters),
        .start_micros = g_get_real_time(),
        .seconds = seconds,
        .timer = evtimer_new(request->live->base, on_span_timer, span),
    };
    if (request_hold(request, &span->held, abandon_span))
        survey_take(span->link, parameters, NULL, on_span_start, span);
    else
        free_span(span);
}

void route_pprof(const struct request *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) parameters = request_selection(request, &error);
    double seconds = 0;
    if (!parameters || !live_parse_seconds("seconds", request_value(request, "seconds"),
                                           MAX_SPAN_SECONDS, &seconds, &error)) {
        respond_error(request->http, error, NULL);
        return;
    }
    query_ask_for(parameters, QUERY_LINES);
    if (seconds > 0) {
        start_span(request, parameters, seconds);
        return;
    }
    struct download download = {request->http, request->encoder};
    link_call(request->live->slow_link, "GetProfile", parameters, on_whole_profile,
              g_memdup2(&download, sizeof download));
}
