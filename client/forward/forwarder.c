#include "client/forward/forwarder.h"

#include "client/commands/query.h"
#include "client/commands/terminal.h"
#include "client/live/interval.h"
#include "client/live/survey.h"
#include "proto/wire.h"

enum {
    NANOSECONDS_PER_MICROSECOND = 1000,
    NANOSECONDS_PER_MILLISECOND = 1000000,
};

struct forwarder {
    Live *live;
    Outbox *outbox;
    struct forwarder_settings settings;
    json_t *parameters;
    struct event *timer; /* for the next survey: not pending while one is under way */
    json_t *survey;      /* all of which has been handed over */
    int64_t surveyed_at; /* Unix nanoseconds */
    int64_t last_stamp;
    double asked_at;
    bool is_stopping;
    bool is_last_survey;
    GError *trouble;
};

static int64_t unix_nanoseconds(void)
{
    return g_get_real_time() * NANOSECONDS_PER_MICROSECOND;
}

static void forward_capture(struct forwarder *forwarder, json_t *entry, int64_t now)
{
    g_autoptr(json_t) alone = json_pack("[O]", entry);
    g_autoptr(GError) error = NULL;
    g_autoptr(Profile) profile = interval_between(forwarder->survey, alone, &error);
    if (!profile)
        terminal_say("skipped a profile: %s", error->message);
    if (!profile || profile->node_count == 0)
        return;
    /* Two captures can share a series, in which no two profiles should have the same time. */
    int64_t next_free = forwarder->last_stamp + NANOSECONDS_PER_MILLISECOND;
    bool clock_was_set_back = now < forwarder->surveyed_at;
    forwarder->last_stamp = clock_was_set_back ? now : MAX(forwarder->surveyed_at, next_free);
    struct pprof_options times = {
        .time_nanos = forwarder->last_stamp,
        .duration_nanos = MAX(now - forwarder->surveyed_at, 1),
    };
    outbox_add(forwarder->outbox, push_new(profile, times, json_object_get(entry, "status"),
                                           forwarder->settings.tags));
}

static void forward(struct forwarder *forwarder, json_t *survey)
{
    int64_t now = unix_nanoseconds();
    bool is_skipped = forwarder->settings.skip_existing && !forwarder->survey;
    for (size_t i = 0; !is_skipped && i < json_array_size(survey); i++)
        forward_capture(forwarder, json_array_get(survey, i), now);
    if (!forwarder->settings.once && (!forwarder->survey || forwarder->trouble))
        terminal_say("forwarding what the daemon decodes");
    json_decref(forwarder->survey);
    forwarder->survey = json_incref(survey);
    forwarder->surveyed_at = now;
    g_clear_error(&forwarder->trouble);
}

static void note_trouble(struct forwarder *forwarder, const GError *error)
{
    if (!forwarder->settings.once &&
        (!forwarder->trouble || !g_str_equal(forwarder->trouble->message, error->message)))
        terminal_say("waiting: %s", error->message);
    g_clear_error(&forwarder->trouble);
    forwarder->trouble = g_error_copy(error);
}

static void on_survey(json_t *survey, const GError *error, void *context)
{
    struct forwarder *forwarder = context;
    if (!forwarder->live->link)
        return; /* the time is up */
    if (survey)
        forward(forwarder, survey);
    else
        note_trouble(forwarder, error);
    if (forwarder->is_last_survey) {
        if (forwarder->settings.once)
            live_end_after(forwarder->live, forwarder->settings.drain);
        outbox_drain(forwarder->outbox);
        return;
    }
    double next = forwarder->asked_at + forwarder->settings.interval;
    live_set_timer(forwarder->timer, forwarder->is_stopping ? 0 : next - live_now());
}

static void on_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *context)
{
    struct forwarder *forwarder = context;
    forwarder->asked_at = live_now();
    forwarder->is_last_survey = forwarder->is_stopping;
    survey_take(forwarder->live->link, forwarder->parameters, forwarder->survey, on_survey,
                forwarder);
}

/* The first signal asks for one more survey, and the second ends it all. */
static void on_stop(void *context)
{
    struct forwarder *forwarder = context;
    live_end_after(forwarder->live, forwarder->is_stopping ? 0 : forwarder->settings.drain);
    forwarder->is_stopping = true;
    if (evtimer_pending(forwarder->timer, NULL))
        live_set_timer(forwarder->timer, 0);
}

bool forwarder_run(Live *live, Outbox *outbox, struct forwarder_settings settings, GError **error)
{
    g_autoptr(json_t) parameters = json_copy(live->selection);
    if (settings.lines)
        query_ask_for(parameters, QUERY_LINES);
    struct forwarder forwarder = {
        .live = live,
        .outbox = outbox,
        .settings = settings,
        .parameters = parameters,
        .timer = evtimer_new(live->base, on_timer, &forwarder),
        .surveyed_at = unix_nanoseconds(),
        .is_stopping = settings.once,
    };
    live->on_stop = on_stop;
    live->context = &forwarder;
    live_set_timer(forwarder.timer, 0);
    event_base_dispatch(live->base);
    live_hang_up(live);
    live->on_stop = NULL;
    live->context = NULL;
    event_free(forwarder.timer);
    json_decref(forwarder.survey);
    bool failed = settings.once && forwarder.trouble;
    if (failed)
        g_propagate_error(error, g_steal_pointer(&forwarder.trouble));
    g_clear_error(&forwarder.trouble);
    return !failed;
}
