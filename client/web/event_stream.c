/* Samples as server-sent events. Each stream is a subscription of its own. */
#include <event2/buffer.h>
#include <event2/bufferevent.h>

#include "client/rpc/subscription.h"
#include "client/samples/sample_members.h"
#include "client/web/routes.h"
#include "proto/wire.h"

enum {
    /* With this much unsent, stop reading, so that the daemon drops samples and reports that. */
    MAX_BACKLOG_BYTES = 1 << 20,
    MAX_UNREAD_BYTES = 4096,
    HEARTBEAT_TICKS = 15,
    STALL_SECONDS = 60,
    MAX_RATE = 1000000,
};

struct event_stream {
    struct held_request held;
    GQueue *queue;
    struct evhttp_request *http;
    struct channel *channel;
    struct event *ticker;
    struct evbuffer *unsent;
    bool has_started;
    unsigned idle_ticks;
    unsigned has_pauses;
    unsigned rate; /* samples a second, or 0 for all */
    unsigned allowance;
    json_int_t skipped;
};

static void add_event(struct event_stream *stream, const char *name, json_t *taken_data)
{
    char *text = json_dumps(taken_data, JSON_COMPACT);
    evbuffer_add_printf(stream->unsent, "event: %s\ndata: %s\n\n", name, text);
    free(text);
    json_decref(taken_data);
}

static void report_skipped(struct event_stream *stream)
{
    if (stream->skipped > 0)
        add_event(stream, "skipped", json_pack("{sI}", "samples", stream->skipped));
    stream->skipped = 0;
}

static bool is_pause(struct json_span sample)
{
    if (!sample_is_gap(sample))
        return false;
    struct sample_members members;
    sample_members_read(sample, &members);
    return json_span_equals(members.values[KEY_LOST], "false");
}

static void add_sample(struct json_span sample, void *user_data)
{
    struct event_stream *stream = user_data;
    if (!stream->has_pauses && is_pause(sample))
        return;
    if (stream->rate > 0 && stream->allowance == 0) {
        stream->skipped++;
        return;
    }
    stream->allowance -= stream->rate > 0;
    evbuffer_add(stream->unsent, "data: ", strlen("data: "));
    evbuffer_add(stream->unsent, sample.at, sample.length);
    evbuffer_add(stream->unsent, "\n\n", strlen("\n\n"));
}

static void on_drained(struct evhttp_connection *connection G_GNUC_UNUSED, void *user_data)
{
    const struct event_stream *stream = user_data;
    channel_set_reading(stream->channel, true);
}

static struct bufferevent *socket_of(const struct event_stream *stream)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(stream->http);
    return connection ? evhttp_connection_get_bufferevent(connection) : NULL;
}

static void flush(struct event_stream *stream)
{
    if (evbuffer_get_length(stream->unsent) == 0)
        return;
    stream->idle_ticks = 0;
    evhttp_send_reply_chunk_with_cb(stream->http, stream->unsent, on_drained, stream);
    if (evbuffer_get_length(bufferevent_get_output(socket_of(stream))) > MAX_BACKLOG_BYTES)
        channel_set_reading(stream->channel, false);
}

static void free_stream(struct event_stream *stream)
{
    g_queue_unlink(stream->queue, &stream->held.place);
    channel_free(stream->channel);
    event_free(stream->ticker);
    evbuffer_free(stream->unsent);
    g_free(stream);
}

/* libevent has detached the request from the connection, and leaves it to be ended. */
static void on_client_gone(struct evhttp_connection *connection G_GNUC_UNUSED, void *user_data)
{
    struct event_stream *stream = user_data;
    if (!socket_of(stream))
        evhttp_send_reply_end(stream->http);
    free_stream(stream);
}

static void start(struct event_stream *stream)
{
    stream->has_started = true;
    response_header(stream->http, "Content-Type", "text/event-stream");
    response_header(stream->http, "Connection", "close");
    evhttp_send_reply_start(stream->http, HTTP_OK, "OK");
    evhttp_connection_set_closecb(evhttp_request_get_connection(stream->http), on_client_gone,
                                  stream);
    /* Read from the client, so that we notice it leaving even while there are no samples. */
    struct bufferevent *socket = socket_of(stream);
    bufferevent_set_timeouts(socket, NULL, &(struct timeval){.tv_sec = STALL_SECONDS});
    bufferevent_setwatermark(socket, EV_READ, 0, MAX_UNREAD_BYTES);
    bufferevent_enable(socket, EV_READ);
    evbuffer_add_printf(stream->unsent, "retry: 1000\n\n");
    live_set_timer(stream->ticker, 1);
}

static void finish(struct event_stream *stream, const char *event, json_t *taken_data)
{
    if (!stream->has_started)
        start(stream);
    report_skipped(stream);
    add_event(stream, event, taken_data);
    evhttp_connection_set_closecb(evhttp_request_get_connection(stream->http), NULL, NULL);
    evhttp_send_reply_chunk(stream->http, stream->unsent);
    evhttp_send_reply_end(stream->http);
    free_stream(stream);
}

/* The answer has status 200, since a browser stops reconnecting after any other. */
static void on_lost(const GError *error, void *user_data)
{
    finish(user_data, "disconnected", json_pack("{so}", "message", wire_text(error->message)));
}

static void abandon(struct held_request *held)
{
    finish((struct event_stream *)held, "disconnected",
           json_pack("{ss}", "message", "auxtrace is stopping"));
}

static bool on_first_message(struct event_stream *stream, struct reply reply)
{
    g_autoptr(GError) error = NULL;
    if (!reply_succeeded(&reply, &error)) {
        response_error(stream->http, error);
        free_stream(stream);
        return false;
    }
    start(stream);
    add_event(stream, "subscribed", json_object());
    flush(stream);
    return true;
}

static bool on_message(const char *message, size_t length, void *user_data)
{
    struct event_stream *stream = user_data;
    if (!stream->has_started)
        return on_first_message(stream, (struct reply){.message = message, .length = length});
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) ending = NULL;
    if (!subscription_read(message, length, add_sample, stream, &ending, &error)) {
        on_lost(error, stream);
        return false;
    }
    if (ending)
        finish(stream, "closed", json_incref(json_object_get(ending, "status")) ?: json_object());
    else
        flush(stream);
    return !ending;
}

static void on_tick(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct event_stream *stream = user_data;
    stream->allowance = stream->rate;
    report_skipped(stream);
    if (++stream->idle_ticks >= HEARTBEAT_TICKS)
        evbuffer_add_printf(stream->unsent, ":\n\n");
    flush(stream);
}

static json_t *read_parameters(const struct web_request *request, struct event_stream *stream,
                               GError **error)
{
    if (!request->live->socket_path) {
        g_set_error(
            error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED,
            "samples need a running daemon: under -i, --time or --cpu, all is decoded first");
        return NULL;
    }
    if (!options_number("rate", web_request_value(request, "rate"), 1, MAX_RATE, &stream->rate,
                        error) ||
        !options_number("pauses", web_request_value(request, "pauses"), 0, 1, &stream->has_pauses,
                        error))
        return NULL;
    stream->allowance = stream->rate;
    json_t *parameters = web_request_selection(request, error);
    if (parameters && web_request_value(request, "itrace"))
        json_object_set_new(parameters, "itrace", wire_text(web_request_value(request, "itrace")));
    return parameters;
}

void route_events(const struct web_request *request)
{
    g_autoptr(GError) error = NULL;
    struct event_stream settings = {.queue = request->held, .http = request->http, .has_pauses = 1};
    g_autoptr(json_t) parameters = read_parameters(request, &settings, &error);
    /* A page elsewhere that has been given the token may read this. */
    response_header(request->http, "Access-Control-Allow-Origin", "*");
    if (!parameters) {
        response_error(request->http, error);
        return;
    }
    struct event_stream *stream = g_memdup2(&settings, sizeof settings);
    if (!web_request_hold(request, &stream->held, abandon)) {
        g_free(stream);
        return;
    }
    const struct live *live = request->live;
    stream->unsent = evbuffer_new();
    stream->ticker = event_new(live->base, -1, EV_PERSIST, on_tick, stream);
    struct channel_handlers handlers = {
        .message = on_message, .lost = on_lost, .user_data = stream};
    stream->channel = channel_open(live->base, live->socket_path, handlers, &error);
    if (stream->channel)
        channel_call(stream->channel, "Subscribe", parameters, true);
    else
        on_lost(error, stream);
}
