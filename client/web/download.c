/* The profile as pprof: all of it, what is decoded in the next seconds, or what a page shows. */
#include "client/live/poll_result.h"
#include "client/rpc/summary.h"
#include "client/session/query.h"
#include "client/web/routes.h"
#include "proto/time_units.h"
#include "proto/wire.h"

enum {
    MAX_SPAN_SECONDS = 3600,
};

/* A request for what is decoded in the next `seconds`. */
struct timed_profile {
    struct held_request held; /* held until the time is up; the last poll then answers it */
    GQueue *queue;
    struct evhttp_request *http;
    struct live *live;
    struct query_queue *queries; /* borrowed from that */
    struct encoder *encoder;
    json_t *parameters;
    struct poll_result *start;
    int64_t start_micros;
    double seconds;
    struct event *timer;
};

/* A request for the whole profile. */
struct download {
    struct encoder_job job;
    struct encoder *encoder;
};

/* The date comes from statuses that are asked for after the profile, and so cover all of it. */
static void on_statuses(json_t *statuses, const GError *failure G_GNUC_UNUSED, void *user_data)
{
    g_autofree struct download *download = user_data;
    struct encoder_job *job = &download->job;
    g_autoptr(GError) error = NULL;
    if (!pprof_set_times(&job->options, statuses))
        job->options.time_nanos = unix_nanoseconds_now();
    if ((job->reply || job->span) && summary_check_decoded(statuses, &error)) {
        encoder_add(download->encoder, *job);
        return;
    }
    if (error)
        response_text(job->http, HTTP_UNPROCESSABLE, error->message);
    encoder_job_clear(job);
}

static void on_whole_profile(const struct reply *reply, void *user_data)
{
    struct download *download = user_data;
    g_autoptr(GError) error = NULL;
    if (reply_succeeded(reply, &error))
        download->job.reply = g_strdup(reply->message);
    else
        response_error(download->job.http, error);
}

/* Takes ownership of the JSON `thread`, which may be NULL. */
static void start_download(const struct web_request *request, json_t *parameters, json_t *thread)
{
    struct download *download = g_new(struct download, 1);
    *download =
        (struct download){{request->http, {.with_time = true}, .thread = thread}, request->encoder};
    query_queue_call(request->live->slow_queries, "GetProfile", parameters, on_whole_profile,
                     download);
    web_request_statuses(request->live->slow_queries, parameters, on_statuses, download);
}

static void free_span(struct timed_profile *span)
{
    event_free(span->timer);
    json_decref(span->parameters);
    poll_result_free(span->start);
    live_return_queue(span->live, span->queries);
    g_free(span);
}

static void encode_span(const struct timed_profile *span, struct poll_result *polled)
{
    struct encoder_job job = {
        .http = span->http,
        .options = {.time_nanos = span->start_micros * NANOSECONDS_PER_MICROSECOND,
                    .duration_nanos = (int64_t)(span->seconds * 1e9),
                    .no_thread_ids = true,
                    .with_time = true},
        .changes = encoder_changes_new(),
        .filter = json_deep_copy(json_object_get(span->parameters, "filter")),
    };
    for (size_t i = 0; i < polled->count; i++)
        encoder_changes_take(job.changes, &polled->captures[i],
                             poll_result_find(span->start, polled->captures[i].status));
    encoder_add(span->encoder, job);
}

/*
 * A capture that had a bookmark has no reading to subtract, if that was lost with its connection.
 */
static bool has_lost_start(const struct timed_profile *span, const struct poll_result *polled)
{
    for (size_t i = 0; i < polled->count; i++) {
        const struct polled_capture *start =
            poll_result_find(span->start, polled->captures[i].status);
        if (polled->captures[i].is_whole && start && start->bookmark)
            return true;
    }
    return false;
}

static void on_span_end(struct poll_result *result, const GError *failure, void *user_data)
{
    struct timed_profile *span = user_data;
    g_autoptr(PollResult) polled = result;
    if (!polled)
        response_error(span->http, failure);
    else if (has_lost_start(span, polled))
        response_text(span->http, HTTP_SERVUNAVAIL, "the daemon hung up meanwhile");
    else
        encode_span(span, polled);
    free_span(span);
}

static void on_span_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct timed_profile *span = user_data;
    g_queue_unlink(span->queue, &span->held.place);
    poll_result_fetch(span->queries,
                      (struct poll_request){.parameters = span->parameters,
                                            .earlier = span->start,
                                            .is_last = true,
                                            .filters_names_later = true},
                      on_span_end, span);
}

static void on_span_start(struct poll_result *polled, const GError *failure, void *user_data)
{
    struct timed_profile *span = user_data;
    if (!polled) {
        g_queue_unlink(span->queue, &span->held.place);
        on_span_end(NULL, failure, span);
        return;
    }
    span->start = polled;
    double spent = (double)(g_get_real_time() - span->start_micros) / G_USEC_PER_SEC;
    live_set_timer(span->timer, span->seconds - MAX(spent, 0));
}

static void abandon_span(struct held_request *held)
{
    struct timed_profile *span = (struct timed_profile *)held;
    g_queue_unlink(span->queue, &held->place);
    response_text(span->http, HTTP_SERVUNAVAIL, "auxtrace is stopping");
    free_span(span);
}

static void start_span(const struct web_request *request, json_t *parameters, double seconds)
{
    struct timed_profile *span = g_new(struct timed_profile, 1);
    *span = (struct timed_profile){
        .queue = request->held,
        .http = request->http,
        .live = request->live,
        .queries = live_borrow_queue(request->live),
        .encoder = request->encoder,
        .parameters = json_incref(parameters),
        .start_micros = g_get_real_time(),
        .seconds = seconds,
        .timer = evtimer_new(request->live->base, on_span_timer, span),
    };
    if (web_request_hold(request, &span->held, abandon_span))
        poll_result_fetch(span->queries,
                          (struct poll_request){.parameters = parameters,
                                                .from_now = true,
                                                .filters_names_later = true},
                          on_span_start, span);
    else
        free_span(span);
}

void route_pprof(const struct web_request *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) parameters = web_request_selection(request, &error);
    double seconds = 0;
    if (!parameters || !live_parse_seconds("seconds", web_request_value(request, "seconds"),
                                           MAX_SPAN_SECONDS, &seconds, &error)) {
        response_error(request->http, error);
        return;
    }
    query_ask_for(parameters, QUERY_LINES | QUERY_TIME);
    if (seconds > 0)
        start_span(request, parameters, seconds);
    else
        start_download(request, parameters, NULL);
}

/*
 * Takes ownership of the JSON `thread`. `since` and `until` are numbers of a page's polls, and
 * `since` is 0 for the start.
 */
static void download_shown(const struct web_request *request, const json_t *parameters,
                           json_t *thread, unsigned since, unsigned until)
{
    struct encoder_job job = {
        .http = request->http,
        .options = {.time_nanos = unix_nanoseconds_now(),
                    .no_thread_ids = since != 0,
                    .with_time = true},
        .span = pages_select(request->pages, parameters, since, until),
        .thread = thread,
    };
    if (job.span && since != 0) {
        encoder_add(request->encoder, job);
    } else if (job.span) {
        struct download download = {job, request->encoder};
        web_request_statuses(request->live->queries, parameters, on_statuses,
                             g_memdup2(&download, sizeof download));
    } else {
        response_text(request->http, HTTP_GONE,
                      "what the page shows is too old: resume or reload it");
        encoder_job_clear(&job);
    }
}

void route_download(const struct web_request *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) parameters = web_request_selection(request, &error);
    json_t *thread = json_loads(web_request_value(request, "thread") ?: "{}", 0, NULL);
    unsigned since = 0;
    unsigned until = 0;
    if (!parameters ||
        !options_number("since", web_request_value(request, "since"), 0, UINT32_MAX, &since,
                        &error) ||
        !options_number("until", web_request_value(request, "until"), 0, UINT32_MAX, &until,
                        &error) ||
        !(json_is_object(thread) || OPTIONS_REFUSE(&error, "thread is not a JSON object"))) {
        response_error(request->http, error);
        json_decref(thread);
    } else if (until > 0) {
        download_shown(request, parameters, thread, since, until);
    } else {
        query_ask_for(parameters, QUERY_LINES | QUERY_TIME);
        start_download(request, parameters, thread);
    }
}
