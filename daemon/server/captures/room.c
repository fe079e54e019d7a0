#include "daemon/server/captures/room.h"

#include "daemon/base/log.h"
#include "daemon/server/captures/image_room.h"

#include <inttypes.h>

struct room {
    const struct peer_host *host;
    const GPtrArray *entries;
    void (*drop)(struct capture_entry *entry);
    GHashTable *dropped; /* from the id of a capture that is yet to be freed, to its budget */
};

struct freed_note {
    struct room *room;
    uint64_t id;
};

struct room *room_new(const struct peer_host *host, const GPtrArray *entries,
                      void (*drop)(struct capture_entry *entry))
{
    struct room room = {host, entries, drop, g_hash_table_new(NULL, NULL)};
    return g_memdup2(&room, sizeof room);
}

void room_free(struct room *room)
{
    g_hash_table_unref(room->dropped);
    g_free(room);
}

void room_expect(struct room *room, const struct capture_entry *entry)
{
    g_hash_table_insert(room->dropped, GSIZE_TO_POINTER(entry->id), entry->owner.budget);
}

static void take_freed_note(void *user_data)
{
    g_autofree struct freed_note *note = user_data;
    struct room *room = note->room;
    const struct budget *owner = g_hash_table_lookup(room->dropped, GSIZE_TO_POINTER(note->id));
    g_hash_table_remove(room->dropped, GSIZE_TO_POINTER(note->id));

    g_autoptr(GPtrArray) refused = g_ptr_array_new();
    for (guint i = 0; i < room->entries->len; i++) {
        struct capture_entry *entry = room->entries->pdata[i];
        entry->has_new_room |= entry->owner.budget == owner;
        if (entry->owner.budget == owner && entry->refused)
            g_ptr_array_add(refused, g_steal_pointer(&entry->refused));
    }
    for (guint i = 0; i < refused->len; i++)
        room->host->on_call(refused->pdata[i]);
}

void room_post_freed(void *room, uint64_t id)
{
    struct freed_note note = {room, id};
    mailbox_post(note.room->host->mailbox, take_freed_note, g_memdup2(&note, sizeof note));
}

/* That loses nothing, as it can be decoded again. */
static bool put_clip_to_sleep(struct room *room, const struct identity *owner)
{
    for (guint i = 0; i < room->entries->len; i++) {
        struct capture_entry *entry = room->entries->pdata[i];
        if (entry->clip && entry->capture && entry->readers == 0 &&
            entry->owner.uid == owner->uid) {
            room_expect(room, entry);
            g_clear_pointer(&entry->capture, capture_release);
            return true;
        }
    }
    return false;
}

/* Of what the budgets count, a clip that is asleep holds only its images. */
static bool drop_oldest(struct room *room, const struct identity *owner, bool is_for_images)
{
    for (guint i = 0; i < room->entries->len; i++) {
        struct capture_entry *entry = room->entries->pdata[i];
        if (entry->is_finished && entry->owner.uid == owner->uid &&
            (capture_entry_is_agents(entry) || (entry->clip && is_for_images))) {
            log_line(LOG_NOTICE, "capture %" PRIu64 " (%s) is dropped to make room", entry->id,
                     entry->name);
            room->drop(entry);
            return true;
        }
    }
    return false;
}

static gboolean is_owner(void *id G_GNUC_UNUSED, void *budget, void *owner)
{
    return budget == owner;
}

/* Returns whether more of the user's budget is about to come back. */
static bool free_something(struct room *room, const struct identity *owner, bool is_for_images)
{
    return g_hash_table_find(room->dropped, is_owner, owner->budget) ||
           put_clip_to_sleep(room, owner) || drop_oldest(room, owner, is_for_images);
}

/* A profile makes room by merging its own contexts, so small closed captures need not go for it. */
static bool closed_profiles_are_small(const struct room *room, const struct identity *owner)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < room->entries->len; i++) {
        const struct capture_entry *entry = room->entries->pdata[i];
        if (entry->is_finished && entry->capture && entry->owner.uid == owner->uid)
            bytes += pass_summarize(capture_pass(entry->capture)).profile_bytes;
    }
    return bytes <= owner->budget->limits[RESOURCE_PROFILE_BYTES] / 4;
}

static bool is_short_of(const struct budget *budget, enum resource resource)
{
    return budget_needed(budget, resource) >
           budget->limits[resource] - budget->limits[resource] / 4;
}

/* Decoding and replay cannot wait for room, so closed captures give way before it runs out. */
static void keep_headroom(struct room *room, const struct identity *owner)
{
    bool is_short = false;
    for (enum resource held = RESOURCE_FIRST_HELD; held < RESOURCE_COUNT; held++)
        is_short |= is_short_of(owner->budget, held) &&
                    !(held == RESOURCE_PROFILE_BYTES && closed_profiles_are_small(room, owner));
    if (is_short)
        free_something(room, owner,
                       is_short_of(owner->budget, RESOURCE_IMAGE_BYTES) ||
                           is_short_of(owner->budget, RESOURCE_BLOCK_BYTES));
}

void room_make_for_capture(struct room *room, const struct identity *owner)
{
    if (budget_is_spent(owner->budget, RESOURCE_CAPTURES))
        drop_oldest(room, owner, false);
    else
        keep_headroom(room, owner);
}

void room_keep(struct room *room, struct capture_entry *entry)
{
    if (entry->postponed)
        room->host->on_call(g_steal_pointer(&entry->postponed));
    if (machine_image_pressure(capture_machine(entry->capture)).is_due)
        pass_wake(capture_pass(entry->capture));
    keep_headroom(room, &entry->owner);
    if (budget_is_half_spent(entry->owner.budget, RESOURCE_PROFILE_BYTES))
        pass_shrink_profiles(capture_pass(entry->capture));
}

static void end_image_room_search(void *user_data, uint64_t id, enum image_room found)
{
    const struct room *room = user_data;
    struct capture_entry *entry = capture_entries_find(room->entries, id);
    if (!entry)
        return;
    entry->may_find_image_room = found != IMAGE_ROOM_NONE;
    if (found == IMAGE_ROOM_LATER)
        entry->postponed = entry->agent->call;
    else
        room->host->on_call(entry->agent->call);
}

static void seek_image_room(struct room *room, const struct capture_entry *own)
{
    GPtrArray *open = g_ptr_array_new();
    g_ptr_array_add(open, capture_retain(own->capture));
    for (guint i = 0; i < room->entries->len; i++) {
        const struct capture_entry *entry = room->entries->pdata[i];
        if (entry != own && !entry->is_finished && entry->owner.uid == own->owner.uid)
            g_ptr_array_add(open, capture_retain(entry->capture));
    }
    image_room_seek(open, room->host->mailbox, end_image_room_search, room);
}

bool room_make_for_call(struct room *room, struct call *call)
{
    struct capture_entry *entry = capture_entries_find(room->entries, call->fed_id);
    if (!entry)
        return false;
    if (entry->has_new_room)
        room->host->on_call(call);
    else if (free_something(room, &entry->owner, g_str_has_suffix(call->method, ".AddImage")))
        entry->refused = call;
    else if (entry->may_find_image_room)
        seek_image_room(room, entry);
    else
        return false;
    return true;
}
