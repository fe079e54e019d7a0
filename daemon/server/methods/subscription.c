#include "daemon/server/methods/subscription.h"

#include "daemon/base/fault.h"
#include "daemon/base/log.h"
#include "daemon/capture/status.h"

#include <inttypes.h>

enum {
    /* Only a sample with thousands of long names makes a longer one. */
    MAX_ASSURED_BATCH = 1 << 20,
};

static void wake(const struct subscription *subscription)
{
    if (subscription->subscriber.reads_history)
        span_query_wake(&subscription->history);
    else
        attachment_wake(&subscription->attachment);
}

static void wake_captures(void *user_data)
{
    struct subscription *subscription = user_data;
    subscription->wake_is_posted = false;
    if (subscription->call)
        wake(subscription);
    subscriber_release(&subscription->subscriber);
}

static void on_batch_done(void *user_data, bool written)
{
    struct sample_batch *batch = user_data;
    struct subscription *subscription = (struct subscription *)batch->subscriber;
    if (sample_batch_settle(batch, written) &&
        !atomic_exchange(&subscription->wake_is_posted, true))
        mailbox_post(subscription->mailbox, wake_captures,
                     subscriber_retain(&subscription->subscriber));
    sample_batch_free(batch);
}

static void on_receipts(struct call *call, size_t count)
{
    struct subscription *subscription = call->user_data;
    struct returned_slots returned = shared_slots_note_receipts(subscription->slots, count);
    if (subscriber_settle_shared(&subscription->subscriber, returned.count, returned.size))
        wake(subscription);
}

/* Every subscriber that is not behind gets its next sample, however large, up to this point. */
static bool overruns(const struct sample_batch *batch)
{
    const struct budget *budget = batch->subscriber->budget;
    return batch->text.size > MAX_ASSURED_BATCH &&
           budget->used[RESOURCE_BACKLOG_BYTES] / 2 > budget->limits[RESOURCE_BACKLOG_BYTES];
}

void subscription_discard(struct sample_batch *batch)
{
    on_batch_done(batch, false);
}

void subscription_deliver(struct sample_batch *batch)
{
    struct subscription *subscription = (struct subscription *)batch->subscriber;
    if (subscription->is_overrun || overruns(batch)) {
        subscription->is_overrun = true;
        on_batch_done(batch, false);
        return;
    }
    /* Deliveries take turns, so slots are lent in the order of their replies. */
    if (batch->text.slot)
        shared_slots_lend(subscription->slots, batch->text.slot, batch->text.shared_size);
    send_queue_add(subscription->send_queue, &(struct outgoing){batch->text.bytes, batch->text.size,
                                                                on_batch_done, .user_data = batch});
}

void subscription_release_parts(struct subscription *subscription)
{
    shared_slots_free(subscription->slots);
    send_queue_release(subscription->send_queue);
}

struct call *subscription_end(struct subscription *subscription)
{
    struct call *call = g_steal_pointer(&subscription->call);
    /* A worker may yet deliver to it, and no batch may follow the last reply. */
    subscriber_end(&subscription->subscriber);
    if (subscription->attachment.targets)
        attachment_stop(&subscription->attachment);
    span_query_clear(&subscription->history);
    subscriber_release(&subscription->subscriber);
    return call;
}

static void on_hang_up(struct call *call)
{
    call_reply(subscription_end(call->user_data), NULL);
}

/* Takes the error. */
static void drop(struct subscription *subscription, GError *error)
{
    g_prefix_error(&error, "the subscription was dropped: ");
    call_fail(subscription_end(subscription), error);
}

static void drop_overrun(struct subscription *subscription)
{
    drop(subscription, g_error_new(FAULT, FAULT_LIMIT_EXCEEDED,
                                   "one of its samples is too large for [user] backlog_bytes"));
}

/* For how long samples have waited, with no sign that the subscriber is still reading. */
static uint64_t silent_milliseconds(const struct subscription *subscription)
{
    int64_t stalled = send_queue_stalled_for(subscription->send_queue);
    int64_t held = subscription->slots ? shared_slots_stalled_for(subscription->slots) : 0;
    int64_t unheard = g_get_monotonic_time() - subscription->call->peer->heard_at;
    return (uint64_t)MIN(MAX(stalled, held), unheard) / 1000;
}

static bool is_stalled(const struct subscription *subscription, uint64_t limit)
{
    const struct subscriber *subscriber = &subscription->subscriber;
    return limit > 0 && (subscriber->lossless || subscriber->reads_history) &&
           subscriber_has_plenty(subscriber) && silent_milliseconds(subscription) >= limit;
}

/* A subscriber that has stopped is waited for again when it has caught up. */
static void check_reading(struct subscription *subscription)
{
    struct subscriber *subscriber = &subscription->subscriber;
    uint64_t limit = subscription->call->peer->host->config->pause;
    if (subscriber->has_stopped) {
        subscriber->has_stopped = subscriber_has_plenty(subscriber);
    } else if (limit > 0 && silent_milliseconds(subscription) >= limit) {
        subscriber->has_stopped = true;
        wake(subscription);
    }
}

static void on_tick(struct call *call)
{
    struct subscription *subscription = call->user_data;
    uint64_t limit = call->peer->host->config->stall;
    if (subscription->subscriber.sets_pace)
        check_reading(subscription);
    if (subscription->is_overrun) {
        drop_overrun(subscription);
    } else if (is_stalled(subscription, limit)) {
        log_line(LOG_NOTICE, "a stalled subscriber of user %u is dropped",
                 call->peer->identity.uid);
        drop(subscription,
             g_error_new(FAULT, FAULT_LIMIT_EXCEEDED,
                         "it was lossless, and read nothing for [times] stall = %" PRIu64 " ms",
                         limit));
    }
}

void subscription_init(struct subscription *subscription, struct call *call, struct fields *fields,
                       const struct subscriber_methods *methods)
{
    const struct peer *peer = call->peer;
    struct subscriber *subscriber = &subscription->subscriber;
    subscriber_init(subscriber, peer->identity.budget, methods);
    subscriber->backlog_limit = peer->host->config->backlog;
    subscriber->lossless = fields_bool(fields, "lossless", false);
    subscriber->sets_pace = fields_bool(fields, "sets_pace", false);
    if (subscriber->sets_pace)
        peer_expect_spaces(call->peer);

    subscription->send_queue = send_queue_retain(peer->send_queue);
    subscription->mailbox = peer->host->mailbox;
    subscription->call = call;
    call->user_data = subscription;
    call->on_hang_up = on_hang_up;
    call->on_tick = on_tick;
}

void subscription_share_memory(struct subscription *subscription)
{
    struct call *call = subscription->call;
    int fd = -1;
    peer_expect_spaces(call->peer);
    if (call_may_pass_descriptor(call))
        subscription->slots = shared_slots_new(call->peer->identity.budget,
                                               subscription->subscriber.backlog_limit / 2, &fd);
    if (!subscription->slots)
        return;
    call->on_receipts = on_receipts;
    call_pass_descriptor(call, fd);
}

struct ending {
    struct subscription *subscription;
    struct capture *capture;
};

static void reply_last(void *user_data)
{
    g_autofree struct ending *ending = user_data;
    struct subscription *subscription = ending->subscription;
    if (subscription->call && subscription->is_overrun) {
        drop_overrun(subscription);
    } else if (subscription->call) {
        json_t *reply = subscription->make_empty_reply(subscription);
        capture_list_reply_with_status(ending->capture, subscription_end(subscription), reply);
    }
    capture_release(ending->capture);
    subscriber_release(&subscription->subscriber);
}

/* By way of the mailbox, since a watch's last firings may still be in it. */
static void on_finished(struct attachment *attachment, struct capture_entry *entry)
{
    struct ending ending = {(struct subscription *)subscriber_retain(attachment->subscriber),
                            capture_retain(entry->capture)};
    ending.subscription->call->is_ending = true;
    mailbox_post(ending.subscription->mailbox, reply_last, g_memdup2(&ending, sizeof ending));
}

static void on_refused(struct attachment *attachment, GError *error)
{
    call_fail(subscription_end((struct subscription *)attachment->subscriber), error);
}

bool subscription_follow(struct subscription *subscription, struct capture_list *captures,
                         const GArray *choices, GError **error)
{
    subscription->attachment =
        (struct attachment){&subscription->subscriber, on_finished, .on_refused = on_refused};
    return attachment_start(&subscription->attachment, captures, choices, subscription->call,
                            subscription->make_empty_reply(subscription), error);
}

static void on_history_start(struct span_query *history, bool is_waiting)
{
    struct subscription *subscription = (struct subscription *)history->subscriber;
    json_t *reply = subscription->make_empty_reply(subscription);
    json_object_set_new(reply, "waiting", json_boolean(is_waiting));
    call_continue(subscription->call, reply);
}

static bool prepare_last_reply(struct call *call, GError **error G_GNUC_UNUSED)
{
    struct subscription *subscription = call->user_data;
    json_t *reply = subscription->make_empty_reply(subscription);
    json_t *statuses = json_array();
    for (guint i = 0; i < span_query_count(&subscription->history); i++) {
        json_array_append_new(statuses,
                              capture_status(span_query_result(&subscription->history, i)));
        json_object_set(reply, "status", json_array_get(statuses, i));
    }
    json_object_set_new(reply, "statuses", statuses);
    call_prepare_reply(call, reply);
    return true;
}

static void conclude(struct call *call, GError *error)
{
    call_conclude(subscription_end(call->user_data), error);
}

static void on_history_end(struct span_query *history, GError *error)
{
    struct subscription *subscription = (struct subscription *)history->subscriber;
    if (error)
        conclude(subscription->call, error);
    else if (subscription->is_overrun)
        drop_overrun(subscription);
    else
        call_on_worker(subscription->call, prepare_last_reply, conclude);
}

static void on_hurry(struct call *call)
{
    span_query_hurry(&((struct subscription *)call->user_data)->history);
}

void subscription_read_history(struct subscription *subscription, struct capture_list *captures,
                               const GArray *choices)
{
    struct span_query *history = &subscription->history;
    struct call *call = subscription->call;
    subscription->subscriber.reads_history = history->waits = true;
    history->subscriber = &subscription->subscriber;
    history->on_start = on_history_start;
    history->on_end = on_history_end;
    call->on_hurry = on_hurry;
    peer_expect_spaces(call->peer);
    span_query_start(history, captures, call->peer, choices);
}
