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
    struct query_queue *queries;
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
    if (job->reply && summary_check_decoded(statuses, &error)) {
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
    *download = (struct download){{request->http, .thread = thread}, request->encoder};
    query_queue_call(request->live->slow_queries, "GetProfile", parameters, on_whole_profile,
                     download);
    web_request_statuses(request->live->slow_queries, parameters, on_statuses, download);
}

static void free_span(struct timed_profile *span)
{
    event_free(span->timer);
    json_decref(span->parameters);
    poll_result_release(span->start);
    g_free(span);
}

static void on_span_end(struct poll_result *polled, const GError *failure, void *user_data)
{
    struct timed_profile *span = user_data;
    struct pprof_options options = {
        .time_nanos = span->start_micros * NANOSECONDS_PER_MICROSECOND,
        .duration_nanos = (int64_t)(span->seconds * 1e9),
        .no_thread_ids = true,
    };
    if (polled)
        encoder_add(span->encoder, (struct encoder_job){span->http, options,
                                                        .earlier = poll_result_retain(span->start),
                                                        .later = poll_result_retain(polled)});
    else
        response_error(span->http, failure);
    free_span(span);
}

static void on_span_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct timed_profile *span = user_data;
    g_queue_unlink(span->queue, &span->held.place);
    poll_result_fetch(span->queries,
                      (struct poll_request){.parameters = span->parameters,
                                            .earlier = span->start,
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
    span->start = poll_result_retain(polled);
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
        .queries = request->live->slow_queries,
        .encoder = request->encoder,
        .parameters = json_incref(parameters),
        .start_micros = g_get_real_time(),
        .seconds = seconds,
        .timer = evtimer_new(request->live->base, on_span_timer, span),
    };
    if (web_request_hold(request, &span->held, abandon_span))
        poll_result_fetch(
            span->queries,
            (struct poll_request){.parameters = parameters, .filters_names_later = true},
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
    query_ask_for(parameters, QUERY_LINES);
    if (seconds > 0)
        start_span(request, parameters, seconds);
    else
        start_download(request, parameters, NULL);
}

/*
 * Takes ownership of the JSON `thread`. `since` and `until` are numbers in the reply cache, and
 * `since` is 0 for the start.
 */
static void download_cached(const struct web_request *request, const json_t *parameters,
                            json_t *thread, unsigned since, unsigned until)
{
    struct encoder_job job = {
        .http = request->http,
        .options = {.time_nanos = unix_nanoseconds_now(), .no_thread_ids = since != 0},
        .reply = reply_cache_find(request->cache, until),
        .earlier_reply = reply_cache_find(request->cache, since),
        .thread = thread,
    };
    if (job.reply && job.earlier_reply) {
        encoder_add(request->encoder, job);
    } else if (job.reply && since == 0) {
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
        download_cached(request, parameters, thread, since, until);
    } else {
        query_ask_for(parameters, QUERY_LINES);
        start_download(request, parameters, thread);
    }
}
