/* Drops closed captures to make room, and resumes the calls that waited for it. */
#include "daemon/base/log.h"
#include "daemon/capture/status.h"
#include "daemon/server/capture_list_internal.h"

#include <inttypes.h>

static void release_capture(void *capture)
{
    capture_release(capture);
}

void eviction_free_entry(void *pointer)
{
    struct entry *entry = pointer;
    g_hash_table_insert(entry->captures->dropped, GSIZE_TO_POINTER(entry->id), entry->owner.budget);
    endings_note_dropped(entry->captures->endings, entry->owner.uid,
                         capture_summary(entry->capture));
    pass_abandon(capture_pass(entry->capture));
    pool_run(entry->owner.pool, release_capture, entry->capture); /* it may be large */
    budget_give(entry->owner.budget, RESOURCE_CAPTURES, 1);
    g_free(entry->name);
    g_free(entry);
}

static void take_freed_note(void *user_data)
{
    g_autofree struct note *note = user_data;
    struct capture_list *captures = note->captures;
    const struct budget *owner = g_hash_table_lookup(captures->dropped, GSIZE_TO_POINTER(note->id));
    g_hash_table_remove(captures->dropped, GSIZE_TO_POINTER(note->id));
    g_autoptr(GPtrArray) refused = g_ptr_array_new();
    for (guint i = 0; i < captures->entries->len; i++) {
        struct entry *entry = entry_at(captures, i);
        entry->has_new_room |= entry->owner.budget == owner;
        if (entry->owner.budget == owner && entry->refused)
            g_ptr_array_add(refused, g_steal_pointer(&entry->refused));
    }
    for (guint i = 0; i < refused->len; i++)
        captures->host->on_call(refused->pdata[i]);
}

void eviction_note_freed(void *user_data, uint64_t id)
{
    struct note note = {user_data, id};
    mailbox_post(note.captures->host->mailbox, take_freed_note, g_memdup2(&note, sizeof note));
}

bool eviction_drop_oldest(struct capture_list *captures, const struct identity *owner)
{
    for (guint i = 0; i < captures->entries->len; i++) {
        const struct entry *entry = entry_at(captures, i);
        if (entry->is_finished && entry->owner.uid == owner->uid) {
            log_line(LOG_NOTICE, "capture %" PRIu64 " (%s) is dropped to make room", entry->id,
                     entry->name);
            g_ptr_array_remove_index(captures->entries, i);
            return true;
        }
    }
    return false;
}

static gboolean is_owner(void *id G_GNUC_UNUSED, void *budget, void *owner)
{
    return budget == owner;
}

/* Whether more of the user's budget is about to come back. */
static bool is_dropping(const struct capture_list *captures, const struct identity *owner)
{
    return g_hash_table_find(captures->dropped, is_owner, owner->budget) != NULL;
}

bool capture_list_make_room(struct capture_list *captures, struct call *call)
{
    struct entry *entry = capture_list_find(captures, call->fed_id);
    if (!entry)
        return false;
    if (entry->has_new_room)
        captures->host->on_call(call);
    else if (is_dropping(captures, &entry->owner) || eviction_drop_oldest(captures, &entry->owner))
        entry->refused = call;
    else
        return false;
    return true;
}

void eviction_keep_headroom(struct capture_list *captures, const struct identity *owner)
{
    const struct budget *budget = owner->budget;
    bool is_short = false;
    for (enum resource held = RESOURCE_FIRST_HELD; held < RESOURCE_COUNT; held++)
        is_short |= budget->used[held] > budget->limits[held] - budget->limits[held] / 4;
    if (is_short && !is_dropping(captures, owner))
        eviction_drop_oldest(captures, owner);
}
