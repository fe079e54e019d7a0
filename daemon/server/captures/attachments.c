#include "daemon/server/captures/attachments.h"

#include "daemon/base/fault.h"

#include <string.h>

struct target {
    const char *name; /* of the capture that is awaited, while there is no id */
    uint64_t id;
    bool has_ended;
};

static struct target *target_at(const struct attachment *attachment, guint index)
{
    return &g_array_index(attachment->targets, struct target, index);
}

static bool is_attached(const struct attachment *attachment, const struct capture_entry *entry)
{
    bool is_chosen = attachment->targets->len == 0;
    for (guint i = 0; i < attachment->targets->len; i++)
        is_chosen |= target_at(attachment, i)->id == entry->id;
    return is_chosen && !entry->is_finished &&
           identity_may_see(&attachment->identity, entry->owner.uid);
}

static bool has_seen_all_end(const struct attachment *attachment)
{
    for (guint i = 0; i < attachment->targets->len; i++) {
        if (!target_at(attachment, i)->has_ended)
            return false;
    }
    return attachment->targets->len > 0;
}

static void for_each_attached(const struct attachment *attachment,
                              void (*action)(struct pass *, struct subscriber *))
{
    const GPtrArray *entries = capture_list_entries(attachment->captures);
    for (guint i = 0; i < entries->len; i++) {
        const struct capture_entry *entry = entries->pdata[i];
        if (is_attached(attachment, entry))
            action(capture_pass(entry->capture), attachment->subscriber);
    }
}

static struct attachment *attachment_of(struct capture_listener *listener)
{
    return (struct attachment *)((char *)listener - offsetof(struct attachment, listener));
}

static bool check_followable(const struct capture_entry *entry, GError **error)
{
    if (entry->clip)
        return FAIL(error, FAULT_NO_SUCH_CAPTURE, "'%s' is a clip, and gets no more trace",
                    entry->name);
    return entry->is_finished || !capture_settings(entry->capture)->settings.keeps_only ||
           FAIL(error, FAULT_NEEDS_HISTORY,
                "capture: '%s' only keeps its trace, so it cannot be followed: ask about a span of "
                "its history",
                entry->name);
}

static void on_opened(struct capture_listener *listener, struct capture_entry *entry)
{
    struct attachment *attachment = attachment_of(listener);
    for (guint i = 0; i < attachment->targets->len; i++) {
        struct target *target = target_at(attachment, i);
        if (target->id == 0 && strcmp(target->name, entry->name) == 0 &&
            identity_may_see(&attachment->identity, entry->owner.uid))
            target->id = entry->id;
    }
    if (!is_attached(attachment, entry))
        return;
    GError *error = NULL;
    if (attachment->targets->len == 0 || check_followable(entry, &error))
        pass_subscribe(capture_pass(entry->capture), attachment->subscriber);
    else
        attachment->on_refused(attachment, error);
}

static void on_finishing(struct capture_listener *listener, struct capture_entry *entry)
{
    struct attachment *attachment = attachment_of(listener);
    if (!is_attached(attachment, entry))
        return;
    for (guint i = 0; i < attachment->targets->len; i++)
        target_at(attachment, i)->has_ended |= target_at(attachment, i)->id == entry->id;
    pass_unsubscribe(capture_pass(entry->capture), attachment->subscriber);
    if (has_seen_all_end(attachment))
        attachment->on_finished(attachment, entry);
}

static bool add_target(struct attachment *attachment, struct capture_choice choice, GError **error)
{
    const struct capture_entry *entry =
        choice.name
            ? capture_list_find_named(attachment->captures, &attachment->identity, choice.name,
                                      true)
            : capture_list_find_chosen(attachment->captures, &attachment->identity, choice, error);
    struct target target = {choice.name, entry ? entry->id : 0, entry && entry->is_finished};
    g_array_append_val(attachment->targets, target);
    const struct capture_entry *closed =
        entry || !choice.name ? NULL
                              : capture_list_find_named(attachment->captures, &attachment->identity,
                                                        choice.name, false);
    return entry || closed ? check_followable(entry ?: closed, error) : choice.name != NULL;
}

bool attachment_start(struct attachment *attachment, struct capture_list *captures,
                      const GArray *choices, struct call *call, json_t *first_reply, GError **error)
{
    attachment->captures = captures;
    attachment->identity = call->peer->identity;
    attachment->targets = g_array_new(false, false, sizeof(struct target));
    bool can_start = true;
    for (guint i = 0; can_start && i < choices->len; i++)
        can_start = add_target(attachment, g_array_index(choices, struct capture_choice, i), error);
    if (!can_start) {
        g_clear_pointer(&attachment->targets, g_array_unref);
        json_decref(first_reply);
        return false;
    }
    call_continue(call, first_reply);
    attachment->listener =
        (struct capture_listener){.on_opened = on_opened, .on_finishing = on_finishing};
    capture_list_add_listener(captures, &attachment->listener);
    for_each_attached(attachment, pass_subscribe);
    if (has_seen_all_end(attachment))
        attachment->on_finished(attachment,
                                capture_list_find(captures, target_at(attachment, 0)->id));
    return true;
}

void attachment_stop(struct attachment *attachment)
{
    capture_list_remove_listener(attachment->captures, &attachment->listener);
    for_each_attached(attachment, pass_unsubscribe);
    g_clear_pointer(&attachment->targets, g_array_unref);
}

static void wake(struct pass *pass, struct subscriber *subscriber G_GNUC_UNUSED)
{
    pass_wake(pass);
}

void attachment_wake(const struct attachment *attachment)
{
    for_each_attached(attachment, wake);
}
