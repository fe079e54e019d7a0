#include "daemon/pass/history/room.h"

#include "daemon/base/lock.h"

static struct mutex lock = {PTHREAD_MUTEX_INITIALIZER, LOCK_HISTORY_HOLDERS};
static GList *holders;

void history_room_add(struct history_holder *holder)
{
    WITH_MUTEX(&lock);
    holders = g_list_prepend(holders, holder);
}

void history_room_remove(struct history_holder *holder)
{
    WITH_MUTEX(&lock);
    holders = g_list_remove(holders, holder);
}

static bool is_exceeded(const struct budget *budget)
{
    return budget && budget->used[RESOURCE_HISTORY_BYTES] > budget->limits[RESOURCE_HISTORY_BYTES];
}

static bool goes_before(const struct history_holder *one, const struct history_holder *other)
{
    if (one->budget != other->budget)
        return one->budget->used[RESOURCE_HISTORY_BYTES] >
               other->budget->used[RESOURCE_HISTORY_BYTES];
    return one->is_closed != other->is_closed ? one->is_closed : one->oldest < other->oldest;
}

/* Among the user's holders, or among all if that is NULL. Its pass is retained. */
static const struct history_holder *choose(const struct budget *user)
{
    WITH_MUTEX(&lock);
    const struct history_holder *best = NULL;
    for (const GList *link = holders; link; link = link->next) {
        const struct history_holder *holder = link->data;
        if (holder->oldest != 0 && (!user || holder->budget == user) &&
            (!best || goes_before(holder, best)))
            best = holder;
    }
    return best && best->try_to_retain(best->pass) ? best : NULL;
}

void history_room_make(struct budget *budget)
{
    while (is_exceeded(budget) || is_exceeded(budget->overall)) {
        const struct history_holder *holder = choose(is_exceeded(budget) ? budget : NULL);
        if (!holder)
            return;
        holder->give_way(holder->pass);
    }
}
