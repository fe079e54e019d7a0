#include "client/forward/forwarder.h"

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/live/poll_result.h"
#include "client/rpc/summary.h"
#include "proto/wire.h"

static const double seconds_between_calls_to_absent_daemon = 1;

struct forwarder {
    struct live *live;
    const struct intake *intake;
    struct uploader *uploader;
    struct forwarder_settings settings;
    GError *trouble;
    bool has_polled;
    bool has_left_capture;

    /* What is wanted next. */
    struct event *timer;
    bool is_due;
    bool has_closings;
    bool is_stopping;

    /* The round that is under way: a poll, and then the list of dropped captures. */
    bool is_busy;
    bool is_last_round;
    struct poll_result *polled;
    int64_t dropped_after; /* ListDropped's `after`, or -1 to list no captures */

    bool awaits_closing;
    int64_t closed; /* AwaitClosing's last count, or -1 */
};

static void go_on(struct forwarder *forwarder);

static void call_again_soon(struct forwarder *forwarder)
{
    live_set_timer(forwarder->timer,
                   MIN(forwarder->settings.interval, seconds_between_calls_to_absent_daemon));
}

static void on_closing(const struct reply *reply, void *user_data)
{
    struct forwarder *forwarder = user_data;
    g_autoptr(json_t) answer = reply_parse(reply, NULL);
    int64_t closed = answer ? member_number(answer, "closed") : -1;
    forwarder->awaits_closing = false;
    /* After a failure, the next poll finds out what is wrong. */
    forwarder->has_closings |= answer && closed != forwarder->closed;
    forwarder->closed = closed;
    if (!forwarder->live->queries)
        return;
    if (answer)
        go_on(forwarder);
    else if (!forwarder->is_last_round)
        call_again_soon(forwarder);
}

static void await_closing(struct forwarder *forwarder)
{
    g_autoptr(json_t) parameters = json_object();
    if (forwarder->closed >= 0)
        json_object_set_new(parameters, "after", json_integer(forwarder->closed));
    forwarder->awaits_closing = true;
    query_queue_call(forwarder->live->slow_queries, "AwaitClosing", parameters, on_closing,
                     forwarder);
}

static void note_trouble(struct forwarder *forwarder, const GError *error)
{
    if (!forwarder->settings.once &&
        (!forwarder->trouble || !g_str_equal(forwarder->trouble->message, error->message)))
        terminal_say("waiting: %s", error->message);
    if (!forwarder->trouble && forwarder->has_polled &&
        g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST))
        terminal_say("if the daemon was killed, what it decoded since the last interval is lost");
    g_clear_error(&forwarder->trouble);
    forwarder->trouble = g_error_copy(error);
}

static void end_round(struct forwarder *forwarder)
{
    forwarder->is_busy = false;
    if (!state_check(forwarder->intake->queue->state, NULL))
        event_base_loopbreak(forwarder->live->base);
    else if (forwarder->is_last_round)
        uploader_drain(forwarder->uploader, forwarder->settings.drain);
    else
        go_on(forwarder);
}

/* `dropped` is ListDropped's reply, or NULL. */
static void take_poll(struct forwarder *forwarder, const json_t *dropped)
{
    const struct intake *intake = forwarder->intake;
    g_autoptr(PollResult) polled = g_steal_pointer(&forwarder->polled);
    bool skips = forwarder->settings.skip_existing && !forwarder->has_polled;
    state_begin(intake->queue->state);
    intake_take(intake, polled, skips);
    baselines_settle(intake->baselines,
                     (struct dropped_captures){polled, dropped, intake->parameters,
                                               skips ? NULL : intake->queue});
    state_commit(intake->queue->state);
    uploader_wake(forwarder->uploader);
    if (!forwarder->settings.once && (!forwarder->has_polled || forwarder->trouble))
        terminal_say("forwarding what the daemon decodes");
    forwarder->has_polled = true;
    g_clear_error(&forwarder->trouble);
    if (!forwarder->live->socket_path) {
        g_autoptr(json_t) statuses = poll_result_statuses(polled);
        summary_check_decoded(statuses, &forwarder->trouble);
    }
    end_round(forwarder);
}

static void list_dropped(struct forwarder *forwarder, int64_t after);

static void on_dropped(const struct reply *reply, void *user_data)
{
    struct forwarder *forwarder = user_data;
    if (!forwarder->live->queries)
        return; /* forward is stopping */
    g_autoptr(json_t) dropped = reply_parse(reply, NULL);
    bool is_new_daemon =
        member_number(dropped, "started") != forwarder->intake->baselines->daemon_started;
    if (dropped && is_new_daemon && forwarder->dropped_after > 0)
        list_dropped(forwarder, 0);
    else
        take_poll(forwarder, dropped);
}

static void list_dropped(struct forwarder *forwarder, int64_t after)
{
    g_autoptr(json_t) parameters =
        after < 0 ? json_object() : json_pack("{sI}", "after", (json_int_t)after);
    forwarder->dropped_after = after;
    query_queue_call(forwarder->live->queries, "ListDropped", parameters, on_dropped, forwarder);
}

static void on_poll(struct poll_result *polled, const GError *error, void *user_data)
{
    struct forwarder *forwarder = user_data;
    forwarder->polled = polled;
    if (!forwarder->live->queries)
        return; /* forward is stopping */
    if (!polled) {
        note_trouble(forwarder, error);
        if (g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST) &&
            !forwarder->is_last_round)
            call_again_soon(forwarder);
        end_round(forwarder);
        return;
    }
    /* What the daemon dropped before forward was first started does not count as lost. */
    const struct baselines *baselines = forwarder->intake->baselines;
    if (forwarder->live->socket_path)
        list_dropped(forwarder, baselines->daemon_started ? baselines->daemon_dropped : -1);
    else
        take_poll(forwarder, NULL);
}

/*
 * If a capture stays too large until the daemon drops it, its instructions are counted as dropped
 * then.
 */
static void on_too_large(const json_t *status, const GError *error, void *user_data)
{
    struct forwarder *forwarder = user_data;
    terminal_say("cannot fetch the capture %s: %s", member_text(status, "capture", ""),
                 error->message);
    forwarder->has_left_capture = true;
}

static void start_round(struct forwarder *forwarder)
{
    g_autoptr(PollResult) earlier = baselines_as_poll(forwarder->intake->baselines);
    struct poll_request request = {
        .parameters = forwarder->intake->parameters,
        .earlier = earlier,
        .only_closed = !forwarder->is_due && !forwarder->is_stopping,
        .filters_names_later = true,
        .is_last = forwarder->is_stopping,
        .on_too_large = on_too_large,
    };
    forwarder->is_busy = true;
    forwarder->is_last_round = forwarder->is_stopping;
    if (forwarder->is_due)
        live_set_timer(forwarder->timer, forwarder->settings.interval);
    forwarder->is_due = forwarder->has_closings = false;
    poll_result_fetch(forwarder->live->queries, request, on_poll, forwarder);
}

/*
 * Starts whatever is due. A daemon that is stopping takes a new AwaitClosing to mean that all its
 * captures have been fetched. So AwaitClosing is not called while a closed capture has yet to be
 * fetched.
 */
static void go_on(struct forwarder *forwarder)
{
    if (forwarder->is_busy || forwarder->is_last_round)
        return;
    if (!forwarder->has_closings && !forwarder->awaits_closing && forwarder->has_polled &&
        !forwarder->trouble)
        await_closing(forwarder);
    if (forwarder->is_due || forwarder->is_stopping || forwarder->has_closings)
        start_round(forwarder);
}

static void on_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct forwarder *forwarder = user_data;
    forwarder->is_due = true;
    go_on(forwarder);
}

/* The first signal asks for one more poll, and the second ends the loop at once. */
static void on_stop(void *user_data)
{
    struct forwarder *forwarder = user_data;
    live_end_after(forwarder->live, forwarder->is_stopping ? 0 : forwarder->settings.drain);
    forwarder->is_stopping = true;
    go_on(forwarder);
}

bool forwarder_run(struct live *live, const struct intake *intake, struct uploader *uploader,
                   struct forwarder_settings settings, GError **error)
{
    struct forwarder forwarder = {
        .live = live,
        .intake = intake,
        .uploader = uploader,
        .settings = settings,
        .timer = evtimer_new(live->base, on_timer, &forwarder),
        .is_stopping = settings.once,
        .closed = -1,
    };
    live->on_stop = on_stop;
    live->user_data = &forwarder;
    on_timer(-1, 0, &forwarder);
    event_base_dispatch(live->base);
    live_hang_up(live);
    live->on_stop = NULL;
    live->user_data = NULL;
    event_free(forwarder.timer);
    poll_result_free(forwarder.polled);
    g_autoptr(GError) trouble = forwarder.trouble;
    if (!state_check(intake->queue->state, error))
        return false;
    if (settings.once && !trouble && forwarder.has_left_capture)
        g_set_error(&trouble, G_FILE_ERROR, G_FILE_ERROR_IO, "not every capture was forwarded");
    if (!settings.once || !trouble)
        return true;
    g_propagate_error(error, g_steal_pointer(&trouble));
    return false;
}
