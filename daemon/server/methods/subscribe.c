/* Subscribe: carries samples from workers to a client's socket. */
#include "daemon/base/fault.h"
#include "daemon/base/log.h"
#include "daemon/render/sample_sink.h"
#include "daemon/server/captures/attachments.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/types.h"

#include <inttypes.h>

enum {
    /* Only a sample with thousands of long names makes a longer one. */
    MAX_ASSURED_BATCH = 1 << 20,
};

struct subscription {
    struct subscriber subscriber; /* first, so that its pointer is the subscription's */
    struct naming naming;
    struct shared_slots *slots; /* or NULL */
    struct send_queue *send_queue;
    struct mailbox *mailbox;
    atomic_bool wake_is_posted;
    atomic_bool is_overrun; /* a batch found no room, so it must end */

    /* These are the event loop's. */
    struct call *call; /* NULL once it has ended */
    struct attachment attachment;
};

static void wake_captures(void *user_data)
{
    struct subscription *subscription = user_data;
    subscription->wake_is_posted = false;
    if (subscription->call)
        attachment_wake(&subscription->attachment);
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
        attachment_wake(&subscription->attachment);
}

/* Every subscriber that is not behind gets its next sample, however large, up to this point. */
static bool overruns(const struct sample_batch *batch)
{
    const struct budget *budget = batch->subscriber->budget;
    return batch->text.size > MAX_ASSURED_BATCH &&
           budget->used[RESOURCE_BACKLOG_BYTES] / 2 > budget->limits[RESOURCE_BACKLOG_BYTES];
}

static void deliver(struct sample_batch *batch)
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

static void destroy(struct subscriber *subscriber)
{
    struct subscription *subscription = (struct subscription *)subscriber;
    shared_slots_free(subscription->slots);
    send_queue_release(subscription->send_queue);
    g_free(subscription);
}

static struct sink *open_sink(struct subscriber *subscriber, struct sink_setup *setup)
{
    const struct subscription *subscription = (struct subscription *)subscriber;
    return sample_sink_new(subscriber, &subscription->naming, subscription->slots, setup);
}

static const struct subscriber_methods methods = {open_sink, sample_sink_finish, deliver, destroy};

/* Returns the call, for the caller to end. */
static struct call *unsubscribe(struct subscription *subscription)
{
    struct call *call = g_steal_pointer(&subscription->call);
    attachment_stop(&subscription->attachment);
    subscriber_release(&subscription->subscriber);
    return call;
}

static void on_hang_up(struct call *call)
{
    call_reply(unsubscribe(call->user_data), NULL);
}

/* Takes the error. */
static void drop(struct subscription *subscription, GError *error)
{
    g_prefix_error(&error, "the subscription was dropped: ");
    /* A worker may yet deliver to it, and no sample may follow the error. */
    subscriber_end(&subscription->subscriber);
    call_fail(unsubscribe(subscription), error);
}

static void drop_overrun(struct subscription *subscription)
{
    drop(subscription, g_error_new(FAULT, FAULT_LIMIT_EXCEEDED,
                                   "one of its samples is too large for [user] backlog_bytes"));
}

static void on_finished(struct attachment *attachment, struct capture_entry *entry)
{
    struct subscription *subscription = (struct subscription *)attachment->subscriber;
    if (subscription->is_overrun)
        drop_overrun(subscription);
    else
        capture_list_reply_with_status(entry, unsubscribe(subscription),
                                       json_pack("{s[]}", "samples"));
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
    return limit > 0 && subscriber->lossless && subscriber_has_plenty(subscriber) &&
           silent_milliseconds(subscription) >= limit;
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
        attachment_wake(&subscription->attachment);
    }
}

void subscription_check(struct call *call)
{
    if (call->on_hang_up != on_hang_up)
        return;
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

static void read_request(struct fields *fields, struct subscription *subscription)
{
    struct subscriber *subscriber = &subscription->subscriber;
    const char *letters = fields_string(fields, "itrace", OPTIONAL, MAX_NAME_SIZE);
    subscriber->request.calls = fields_bool(fields, "calls", false);
    g_autoptr(GError) cause = NULL;
    if (!itrace_parse(letters                     ? letters
                      : subscriber->request.calls ? "e"
                                                  : "b",
                      &subscriber->request.itrace, &cause))
        fields_refuse(fields, "itrace", "%s", cause->message);
    subscription->naming = read_naming(fields);
    subscriber->request.filter = read_filter(fields);
    subscriber->lossless = fields_bool(fields, "lossless", false);
    subscriber->sets_pace = fields_bool(fields, "sets_pace", false);
}

/* If there is no memory to share, the first reply has no descriptor, and all else is as usual. */
static void share_memory(struct subscription *subscription, struct call *call)
{
    struct subscriber *subscriber = &subscription->subscriber;
    int fd = -1;
    if (call_may_pass_descriptor(call))
        subscription->slots =
            shared_slots_new(call->peer->identity.budget, subscriber->backlog_limit / 2, &fd);
    if (!subscription->slots)
        return;
    call->on_receipts = on_receipts;
    call_pass_descriptor(call, fd);
}

bool method_subscribe(struct capture_list *captures, struct call *call, struct fields *fields)
{
    const struct peer *peer = call->peer;
    struct subscription *subscription = g_new0(struct subscription, 1);
    struct subscriber *subscriber = &subscription->subscriber;
    subscriber_init(subscriber, peer->identity.budget, &methods);
    subscription->send_queue = send_queue_retain(peer->send_queue);
    subscription->mailbox = peer->host->mailbox;
    g_autoptr(GArray) choices = read_capture_choices(fields);
    read_request(fields, subscription);
    subscriber->backlog_limit = peer->host->config->backlog;
    int64_t needs_from = fields_number(fields, "needs_from", OPTIONAL, INT64_MAX);
    if (needs_from < 0 && subscriber->request.filter.limits_time)
        needs_from = subscriber->request.filter.time_from;
    bool wants_memory = fields_bool(fields, "shared_memory", false);
    subscription->call = call;
    subscription->attachment = (struct attachment){
        .subscriber = subscriber, .needs_from = needs_from, .on_finished = on_finished};
    call->user_data = subscription;
    call->on_hang_up = on_hang_up;
    if (subscriber->sets_pace || wants_memory)
        peer_expect_spaces(call->peer);
    bool is_valid = fields_finish(fields);
    if (is_valid && wants_memory)
        share_memory(subscription, call);
    if (is_valid && attachment_start(&subscription->attachment, captures, choices, call,
                                     json_pack("{s[]}", "samples"), fields->error))
        return true;
    subscription->call = NULL;
    subscriber_release(subscriber);
    return false;
}
