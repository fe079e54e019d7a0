#include "daemon/pass/queues/subscribers.h"

#include "daemon/base/lock.h"

struct subscribers {
    struct mutex lock;
    GPtrArray *list;
};

static void *retain(const void *subscriber, void *user_data G_GNUC_UNUSED)
{
    return subscriber_retain((struct subscriber *)subscriber);
}

static void release(void *subscriber)
{
    subscriber_release(subscriber);
}

struct subscribers *subscribers_new(void)
{
    struct subscribers *subscribers = g_new(struct subscribers, 1);
    subscribers->lock = MUTEX_OF(LOCK_SUBSCRIBER_LIST);
    subscribers->list = g_ptr_array_new_with_free_func(release);
    return subscribers;
}

void subscribers_free(struct subscribers *subscribers)
{
    g_ptr_array_unref(subscribers->list);
    g_free(subscribers);
}

void subscribers_add(struct subscribers *subscribers, struct subscriber *subscriber)
{
    WITH_MUTEX(&subscribers->lock);
    g_ptr_array_add(subscribers->list, subscriber_retain(subscriber));
}

void subscribers_remove(struct subscribers *subscribers, struct subscriber *subscriber)
{
    WITH_MUTEX(&subscribers->lock);
    g_ptr_array_remove(subscribers->list, subscriber);
}

GPtrArray *subscribers_copy(struct subscribers *subscribers)
{
    WITH_MUTEX(&subscribers->lock);
    return g_ptr_array_copy(subscribers->list, retain, NULL);
}

struct replay_consumers subscribers_open_sinks(const GPtrArray *copy, struct sink_setup *setup)
{
    struct sink **sinks = g_new(struct sink *, copy->len);
    for (guint i = 0; i < copy->len; i++) {
        struct subscriber *subscriber = copy->pdata[i];
        sinks[i] = subscriber->methods->open_sink(subscriber, setup);
    }
    return (struct replay_consumers){sinks, .sink_count = copy->len};
}

void subscribers_close_sinks(const GPtrArray *copy, const struct replay_consumers *consumers)
{
    for (guint i = 0; i < copy->len; i++)
        ((const struct subscriber *)copy->pdata[i])->methods->close_sink(consumers->sinks[i]);
    g_free((void *)consumers->sinks);
}

bool subscribers_hold_replay(struct subscribers *subscribers, bool is_live)
{
    WITH_MUTEX(&subscribers->lock);
    for (guint i = 0; i < subscribers->list->len; i++) {
        const struct subscriber *subscriber = subscribers->list->pdata[i];
        if (subscriber_is_waited_for(subscriber, is_live) && subscriber_has_plenty(subscriber))
            return true;
    }
    return false;
}

bool subscribers_want_crashes(struct subscribers *subscribers)
{
    WITH_MUTEX(&subscribers->lock);
    for (guint i = 0; i < subscribers->list->len; i++) {
        if (((const struct subscriber *)subscribers->list->pdata[i])->request.crashes)
            return true;
    }
    return false;
}
