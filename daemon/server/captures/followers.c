#include "daemon/server/captures/followers.h"

#include <string.h>

struct target {
    const char *name; /* of the capture that is awaited, while there is no id */
    uint64_t id;
    bool has_ended;
};

static struct target *target_at(const struct follower *follower, guint index)
{
    return &g_array_index(follower->targets, struct target, index);
}

static bool is_following(const struct follower *follower, const struct capture_entry *entry)
{
    bool is_chosen = follower->targets->len == 0;
    for (guint i = 0; i < follower->targets->len; i++)
        is_chosen |= target_at(follower, i)->id == entry->id;
    return is_chosen && !entry->is_finished &&
           identity_may_see(&follower->identity, entry->owner.uid);
}

static bool has_seen_all_end(const struct follower *follower)
{
    for (guint i = 0; i < follower->targets->len; i++) {
        if (!target_at(follower, i)->has_ended)
            return false;
    }
    return follower->targets->len > 0;
}

static void for_each_followed(const struct follower *follower,
                              void (*action)(struct pass *, struct subscriber *))
{
    const GPtrArray *entries = capture_list_entries(follower->captures);
    for (guint i = 0; i < entries->len; i++) {
        const struct capture_entry *entry = entries->pdata[i];
        if (is_following(follower, entry))
            action(capture_pass(entry->capture), follower->subscriber);
    }
}

static struct follower *follower_of(struct capture_listener *listener)
{
    return (struct follower *)((char *)listener - offsetof(struct follower, listener));
}

static void on_opened(struct capture_listener *listener, struct capture_entry *entry)
{
    const struct follower *follower = follower_of(listener);
    for (guint i = 0; i < follower->targets->len; i++) {
        struct target *target = target_at(follower, i);
        if (target->id == 0 && strcmp(target->name, entry->name) == 0 &&
            identity_may_see(&follower->identity, entry->owner.uid))
            target->id = entry->id;
    }
    if (is_following(follower, entry))
        pass_subscribe(capture_pass(entry->capture), follower->subscriber);
}

static void on_finishing(struct capture_listener *listener, struct capture_entry *entry)
{
    struct follower *follower = follower_of(listener);
    if (!is_following(follower, entry))
        return;
    for (guint i = 0; i < follower->targets->len; i++)
        target_at(follower, i)->has_ended |= target_at(follower, i)->id == entry->id;
    if (has_seen_all_end(follower))
        follower->on_finished(follower, entry);
    else
        pass_unsubscribe(capture_pass(entry->capture), follower->subscriber);
}

static bool add_target(struct follower *follower, struct capture_choice choice, GError **error)
{
    const struct capture_entry *entry =
        choice.name
            ? capture_list_find_named(follower->captures, &follower->identity, choice.name, true)
            : capture_list_find_chosen(follower->captures, &follower->identity, choice, error);
    struct target target = {choice.name, entry ? entry->id : 0, entry && entry->is_finished};
    g_array_append_val(follower->targets, target);
    if (target.has_ended && follower->needs_from >= 0)
        return capture_check_future(entry->capture, follower->needs_from, error);
    return entry || choice.name;
}

static bool check_future(const struct follower *follower, GError **error)
{
    const GPtrArray *entries = capture_list_entries(follower->captures);
    for (guint i = 0; follower->needs_from >= 0 && i < entries->len; i++) {
        const struct capture_entry *entry = entries->pdata[i];
        if (is_following(follower, entry) &&
            !capture_check_future(entry->capture, follower->needs_from, error))
            return false;
    }
    return true;
}

bool follower_start(struct follower *follower, struct capture_list *captures, const GArray *choices,
                    struct call *call, json_t *first_reply, GError **error)
{
    follower->captures = captures;
    follower->identity = call->peer->identity;
    follower->targets = g_array_new(false, false, sizeof(struct target));
    bool can_start = true;
    for (guint i = 0; can_start && i < choices->len; i++)
        can_start = add_target(follower, g_array_index(choices, struct capture_choice, i), error);
    if (!can_start || !check_future(follower, error)) {
        g_array_unref(follower->targets);
        json_decref(first_reply);
        return false;
    }
    call_continue(call, first_reply);
    follower->listener = (struct capture_listener){on_opened, on_finishing};
    capture_list_add_listener(captures, &follower->listener);
    for_each_followed(follower, pass_subscribe);
    /* Workers have gone on since the first check. */
    if (!check_future(follower, error)) {
        subscriber_end(follower->subscriber);
        follower_stop(follower);
        return false;
    }
    if (has_seen_all_end(follower))
        follower->on_finished(follower, capture_list_find(captures, target_at(follower, 0)->id));
    return true;
}

void follower_stop(struct follower *follower)
{
    capture_list_remove_listener(follower->captures, &follower->listener);
    for_each_followed(follower, pass_unsubscribe);
    g_clear_pointer(&follower->targets, g_array_unref);
}

static void wake(struct pass *pass, struct subscriber *subscriber G_GNUC_UNUSED)
{
    pass_wake(pass);
}

void follower_wake(const struct follower *follower)
{
    for_each_followed(follower, wake);
}
