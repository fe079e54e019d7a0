#include "daemon/pass/queues/subscriber.h"

#include "daemon/base/lock.h"

enum {
    /* Each subscriber may have this much waiting, however much others of the same user have. */
    ASSURED_BACKLOG = 256 * 1024,
    /* One that is waited for loses nothing by a short queue, and its samples stay in the cache. */
    SHORT_BACKLOG = 1 << 20,
    /* No socket buffers shared batches, so a few must wait while the subscriber is woken. */
    SHARED_BATCH_LOAD = SHORT_BACKLOG / 4,
    /* A job that has sent this much gives way to others, however little flow it took. */
    TURN_SIZE = 4 << 20,
};

struct sample_account {
    atomic_uint references;
    struct mutex lock;
    struct sample_counts counts;
};

void subscriber_init(struct subscriber *subscriber, struct budget *budget,
                     const struct subscriber_methods *methods)
{
    static _Atomic uint64_t last_id;
    subscriber->request.id = ++last_id;
    subscriber->budget = budget;
    subscriber->methods = methods;
    subscriber->references = 1;
    subscriber->delivery_lock = MUTEX_OF(LOCK_DELIVERY);
}

struct subscriber *subscriber_retain(struct subscriber *subscriber)
{
    subscriber->references++;
    return subscriber;
}

void subscriber_release(struct subscriber *subscriber)
{
    if (--subscriber->references > 0)
        return;
    filter_clear(&subscriber->request.filter);
    subscriber->methods->destroy(subscriber);
}

void subscriber_end(struct subscriber *subscriber)
{
    WITH_MUTEX(&subscriber->delivery_lock);
    subscriber->has_ended = true;
}

bool subscriber_is_waited_for(const struct subscriber *subscriber, bool capture_is_live)
{
    bool may_hold_up =
        subscriber->reads_history || (subscriber->sets_pace && !subscriber->has_stopped);
    return subscriber->lossless || (may_hold_up && !capture_is_live);
}

/* Whether it has no room for more. */
static bool is_behind(const struct subscriber *subscriber)
{
    size_t backlog = subscriber->backlog;
    return backlog >= subscriber->backlog_limit ||
           (backlog >= ASSURED_BACKLOG &&
            budget_is_spent(subscriber->budget, RESOURCE_BACKLOG_BYTES));
}

bool subscriber_has_plenty(const struct subscriber *subscriber)
{
    return subscriber->load >= SHORT_BACKLOG || is_behind(subscriber);
}

void subscriber_pace(const struct subscriber *subscriber, const struct sink_setup *setup,
                     struct sink *sink)
{
    bool behind = is_behind(subscriber);
    bool is_waited_for = subscriber_is_waited_for(subscriber, setup->live);
    sink->wants_pause =
        setup->sent >= TURN_SIZE || (is_waited_for && subscriber_has_plenty(subscriber));
    sink->is_dropping = !is_waited_for && (behind || setup->overloaded) && !setup->final;
    sink->drop_reason = behind ? GAP_SLOW_SUBSCRIBER : GAP_OVERLOAD;
}

struct sample_account *sample_account_new(void)
{
    struct sample_account *account = g_new0(struct sample_account, 1);
    account->references = 1;
    account->lock = MUTEX_OF(LOCK_SAMPLE_ACCOUNT);
    return account;
}

void sample_account_release(struct sample_account *account)
{
    if (--account->references == 0)
        g_free(account);
}

struct sample_counts sample_account_read(struct sample_account *account)
{
    WITH_MUTEX(&account->lock);
    return account->counts;
}

static void sample_account_add(struct sample_account *account, struct sample_counts change)
{
    WITH_MUTEX(&account->lock);
    account->counts.matched += change.matched;
    account->counts.delivered += change.delivered;
    account->counts.dropped += change.dropped;
    account->counts.queued += change.queued;
}

void subscriber_send(struct subscriber *subscriber, struct sink_setup *setup,
                     struct batch_text text, uint64_t samples, uint64_t dropped)
{
    if (samples + dropped > 0)
        sample_account_add(setup->account,
                           (struct sample_counts){samples + dropped, 0, dropped, samples});
    if (!text.bytes)
        return;
    setup->sent += text.size + text.shared_size;
    setup->account->references++;
    subscriber->backlog += text.size + text.shared_size;
    subscriber->load += text.size + (text.slot ? SHARED_BATCH_LOAD : 0);
    budget_charge(subscriber->budget, RESOURCE_BACKLOG_BYTES, text.size);
    struct sample_batch *batch = g_new(struct sample_batch, 1);
    *batch = (struct sample_batch){subscriber_retain(subscriber), setup->account, text, samples};
    WITH_MUTEX(&subscriber->delivery_lock);
    if (subscriber->has_ended) {
        sample_batch_settle(batch, false);
        sample_batch_free(batch);
    } else {
        subscriber->methods->deliver(batch);
    }
}

static bool falls_below(size_t before, size_t change, size_t mark)
{
    return before >= mark && before - change < mark;
}

static bool reduce_backlog(struct subscriber *subscriber, size_t size, size_t load)
{
    size_t old_size = atomic_fetch_sub(&subscriber->backlog, size);
    size_t old_load = atomic_fetch_sub(&subscriber->load, load);
    return falls_below(old_size, size, subscriber->backlog_limit) ||
           falls_below(old_size, size, ASSURED_BACKLOG) ||
           falls_below(old_load, load, SHORT_BACKLOG);
}

bool subscriber_settle_shared(struct subscriber *subscriber, unsigned batches, size_t size)
{
    return reduce_backlog(subscriber, size, (size_t)batches * SHARED_BATCH_LOAD);
}

bool sample_batch_settle(const struct sample_batch *batch, bool written)
{
    struct subscriber *subscriber = batch->subscriber;
    struct sample_counts change = {.queued = -batch->samples};
    *(written ? &change.delivered : &change.dropped) = batch->samples;
    sample_account_add(batch->account, change);
    budget_give(subscriber->budget, RESOURCE_BACKLOG_BYTES, batch->text.size);
    return reduce_backlog(subscriber, batch->text.size, batch->text.size);
}

void sample_batch_free(struct sample_batch *batch)
{
    g_free(batch->text.bytes);
    sample_account_release(batch->account);
    subscriber_release(batch->subscriber);
    g_free(batch);
}
