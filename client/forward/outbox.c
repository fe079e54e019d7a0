#include "client/forward/outbox.h"

#include <inttypes.h>

#include "client/commands/terminal.h"
#include "client/live/live.h"

enum {
    MAX_DELAY_SECONDS = 60,
    MAX_ASKED_DELAY_SECONDS = 600,
};

struct outbox {
    struct event_base *base;
    struct outbox_settings settings;
    Poster *poster;
    struct event *timer; /* pending while the next attempt waits */
    GQueue waiting;
    size_t waiting_bytes;
    Push *in_flight;
    double delay;      /* 0 unless the last attempt failed */
    double not_before; /* as the server asked */
    bool is_draining;
    struct accounts accounts;
};

static void settle(struct tally *tally, Push *push)
{
    tally->pushes++;
    tally->instructions += push->instructions;
    push_free(push);
}

static void drop(Outbox *outbox, Push *push, const char *reason)
{
    int64_t instructions = push->instructions;
    const struct tally *all = &outbox->accounts.dropped;
    settle(&outbox->accounts.dropped, push);
    terminal_say("dropped a profile of %" PRId64 " instructions (so far %" PRId64 " of %" PRId64
                 "): %s",
                 instructions, all->pushes, all->instructions, reason);
}

static Push *take_oldest(Outbox *outbox)
{
    Push *push = g_queue_pop_head(&outbox->waiting);
    outbox->waiting_bytes -= push ? g_bytes_get_size(push->body) : 0;
    return push;
}

/* The newest stays even if it alone is too large, or it could never be sent. */
static void keep_within_bounds(Outbox *outbox)
{
    while (outbox->waiting_bytes > outbox->settings.max_bytes && outbox->waiting.length > 1)
        drop(outbox, take_oldest(outbox), "the queue is full");
}

static void on_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *context)
{
    Outbox *outbox = context;
    outbox->in_flight = take_oldest(outbox);
    if (outbox->in_flight)
        poster_send(outbox->poster, outbox->in_flight->body);
    else if (outbox->is_draining)
        event_base_loopbreak(outbox->base);
}

/* 401 and 403 pass when the credentials' file is put right. */
static bool may_pass(long status)
{
    return status == 0 || status == 401 || status == 403 || status == 408 || status == 429 ||
           status >= 500;
}

static void retry_later(Outbox *outbox, Push *push, const struct outcome *outcome)
{
    outbox->accounts.retries++;
    outbox->delay = CLAMP(2 * outbox->delay, outbox->settings.first_delay, MAX_DELAY_SECONDS);
    double asked = MIN(outcome->wait, MAX_ASKED_DELAY_SECONDS);
    outbox->not_before = live_now() + asked;
    /* At random, so that a fleet does not come back all at once. */
    double jittered = outbox->delay * g_random_double_range(0.5, 1);
    double wait = MAX(asked, jittered);
    terminal_say("will try again in %.2f s: %s", wait, outcome->text);
    live_set_timer(outbox->timer, wait);
    g_queue_push_head(&outbox->waiting, push);
    outbox->waiting_bytes += g_bytes_get_size(push->body);
    keep_within_bounds(outbox);
}

static void on_outcome(const struct outcome *outcome, void *context)
{
    Outbox *outbox = context;
    Push *push = g_steal_pointer(&outbox->in_flight);
    if (may_pass(outcome->status)) {
        retry_later(outbox, push, outcome);
        return;
    }
    if (outcome->status / 100 != 2) {
        drop(outbox, push, outcome->text);
    } else {
        settle(&outbox->accounts.sent, push);
        if (outbox->delay > 0)
            terminal_say("the server takes profiles again");
    }
    outbox->delay = 0;
    live_set_timer(outbox->timer, 0);
}

Outbox *outbox_new(struct event_base *base, struct outbox_settings settings)
{
    Outbox *outbox = g_new0(Outbox, 1);
    outbox->base = base;
    outbox->settings = settings;
    outbox->poster = poster_new(base, settings.destination, on_outcome, outbox);
    outbox->timer = evtimer_new(base, on_timer, outbox);
    return outbox;
}

struct accounts outbox_close(Outbox *outbox)
{
    poster_free(outbox->poster);
    for (Push *push = outbox->in_flight ?: take_oldest(outbox); push; push = take_oldest(outbox))
        settle(&outbox->accounts.dropped, push);
    struct accounts accounts = outbox->accounts;
    event_free(outbox->timer);
    g_free(outbox);
    return accounts;
}

void outbox_add(Outbox *outbox, Push *push)
{
    g_queue_push_tail(&outbox->waiting, push);
    outbox->waiting_bytes += g_bytes_get_size(push->body);
    keep_within_bounds(outbox);
    if (!outbox->in_flight && !evtimer_pending(outbox->timer, NULL))
        live_set_timer(outbox->timer, 0);
}

void outbox_drain(Outbox *outbox)
{
    outbox->is_draining = true;
    outbox->delay = MIN(outbox->delay, outbox->settings.first_delay);
    if (!outbox->in_flight)
        live_set_timer(outbox->timer, outbox->not_before - live_now());
}
