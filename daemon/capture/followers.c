#include "daemon/capture/followers.h"

void followers_init(struct followers *followers)
{
    *followers = (struct followers){MUTEX_OF(LOCK_CAPTURE), g_ptr_array_new()};
}

void followers_clear(struct followers *followers)
{
    g_ptr_array_unref(followers->passes);
}

void followers_add(struct followers *followers, struct pass *pass)
{
    WITH_MUTEX(&followers->lock);
    g_ptr_array_add(followers->passes, pass);
}

void followers_remove(struct followers *followers, struct pass *pass)
{
    WITH_MUTEX(&followers->lock);
    g_ptr_array_remove(followers->passes, pass);
}

bool followers_watch_room(struct followers *followers)
{
    WITH_MUTEX(&followers->lock);
    bool has_room = true;
    for (guint i = 0; i < followers->passes->len; i++)
        has_room &= pass_watch(followers->passes->pdata[i]).has_room;
    return has_room;
}

void followers_stop_waiting(struct followers *followers, int64_t position)
{
    WITH_MUTEX(&followers->lock);
    for (guint i = 0; i < followers->passes->len; i++)
        pass_stop_waiting(followers->passes->pdata[i], position);
}

static void release_pass(void *pass)
{
    pass_release(pass);
}

/* A pass's lock cannot be taken under the list's. */
static GPtrArray *retain_all(struct followers *followers)
{
    WITH_MUTEX(&followers->lock);
    GPtrArray *passes = g_ptr_array_new_with_free_func(release_pass);
    for (guint i = 0; i < followers->passes->len; i++)
        g_ptr_array_add(passes, pass_retain(followers->passes->pdata[i]));
    return passes;
}

void followers_update(struct followers *followers)
{
    g_autoptr(GPtrArray) passes = retain_all(followers);
    for (guint i = 0; i < passes->len; i++)
        pass_update(passes->pdata[i]);
}

bool followers_are_full(struct followers *followers)
{
    g_autoptr(GPtrArray) passes = retain_all(followers);
    bool is_full = false;
    for (guint i = 0; i < passes->len; i++)
        is_full |= pass_is_full(passes->pdata[i]);
    return is_full;
}
