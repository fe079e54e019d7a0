#include "daemon/replay/samples/subscriber.h"

#include "daemon/base/lock.h"

enum {
    /* Each subscriber may have this much waiting, however much others of the same user have. */
    ASSURED_BACKLOG = 256 * 1024,
    /* One that is waited for loses nothing by a short queue, and its samples stay in the cache. */
    SHORT_BACKLOG = 1 << 20,
};

struct sample_account {
    atomic_uint references;
    pthread_mutex_t lock;
    struct sample_counts counts;
};

void subscriber_init(struct subscriber *subscriber, struct budget *budget,
                     void (*deliver)(struct batch *), void (*destroy)(struct subscriber *))
{
    static _Atomic uint64_t last_id;
    subscriber->id = ++last_id;
    subscriber->budget = budget;
    subscriber->deliver = deliver;
    subscriber->destroy = destroy;
    subscriber->references = 1;
    pthread_mutex_init(&subscriber->delivery_lock, NULL);
}

struct subscriber *subscriber_retain(struct subscriber *subscriber)
{
    subscriber->references++;
    return subscriber;
}

void subscriber_release(struct subscriber *subscriber)
{
    if (--subscriber->references == 0)
        subscriber->destroy(subscriber);
}

void subscriber_end(struct subscriber *subscriber)
{
    WITH_MUTEX(&subscriber->delivery_lock);
    subscriber->has_ended = true;
}

bool subscriber_is_waited_for(const struct subscriber *subscriber, bool capture_is_live)
{
    return subscriber->lossless ||
           (subscriber->sets_pace && !capture_is_live && !subscriber->has_stopped);
}

bool subscriber_has_plenty(const struct subscriber *subscriber)
{
    return subscriber->backlog >= SHORT_BACKLOG || subscriber_is_behind(subscriber);
}

bool subscriber_is_behind(const struct subscriber *subscriber)
{
    size_t backlog = subscriber->backlog;
    return backlog >= subscriber->backlog_limit ||
           (backlog >= ASSURED_BACKLOG &&
            budget_is_spent(subscriber->budget, RESOURCE_BACKLOG_BYTES));
}

struct sample_account *sample_account_new(void)
{
    struct sample_account *sample_account = g_new0(struct sample_account, 1);
    sample_account->references = 1;
    pthread_mutex_init(&sample_account->lock, NULL);
    return sample_account;
}

void sample_account_release(struct sample_account *sample_account)
{
    if (--sample_account->references == 0)
        g_free(sample_account);
}

struct sample_counts sample_account_read(struct sample_account *sample_account)
{
    WITH_MUTEX(&sample_account->lock);
    return sample_account->counts;
}

static void sample_account_add(struct sample_account *sample_account, struct sample_counts change)
{
    WITH_MUTEX(&sample_account->lock);
    sample_account->counts.matched += change.matched;
    sample_account->counts.delivered += change.delivered;
    sample_account->counts.dropped += change.dropped;
    sample_account->counts.queued += change.queued;
}

void batch_send(struct batch batch, uint64_t matched, uint64_t dropped)
{
    if (matched > 0)
        sample_account_add(batch.sample_account,
                           (struct sample_counts){matched, 0, dropped, batch.samples});
    if (!batch.text)
        return;
    struct subscriber *subscriber = subscriber_retain(batch.subscriber);
    batch.sample_account->references++;
    subscriber->backlog += batch.size;
    budget_charge(subscriber->budget, RESOURCE_BACKLOG_BYTES, batch.size);
    struct batch *owned = g_memdup2(&batch, sizeof batch);
    WITH_MUTEX(&subscriber->delivery_lock);
    if (subscriber->has_ended) {
        batch_settle(owned, false);
        batch_free(owned);
    } else {
        subscriber->deliver(owned);
    }
}

bool batch_settle(const struct batch *batch, bool written)
{
    struct subscriber *subscriber = batch->subscriber;
    struct sample_counts change = {.queued = -batch->samples};
    *(written ? &change.delivered : &change.dropped) = batch->samples;
    sample_account_add(batch->sample_account, change);
    budget_give(subscriber->budget, RESOURCE_BACKLOG_BYTES, batch->size);
    size_t before = atomic_fetch_sub(&subscriber->backlog, batch->size);
    size_t after = before - batch->size;
    return (before >= subscriber->backlog_limit && after < subscriber->backlog_limit) ||
           (before >= SHORT_BACKLOG && after < SHORT_BACKLOG) ||
           (before >= ASSURED_BACKLOG && after < ASSURED_BACKLOG);
}

void batch_free(struct batch *batch)
{
    g_free(batch->text);
    sample_account_release(batch->sample_account);
    subscriber_release(batch->subscriber);
    g_free(batch);
}
