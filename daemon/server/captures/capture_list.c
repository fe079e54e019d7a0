#include "daemon/server/captures/capture_list.h"

#include "daemon/base/fault.h"
#include "daemon/base/log.h"
#include "daemon/capture/status.h"
#include "daemon/server/captures/image_room.h"

#include <inttypes.h>
#include <string.h>

struct capture_list {
    const struct peer_host *host;
    GPtrArray *entries; /* oldest first */
    GPtrArray *listeners;
    GHashTable *dropped; /* from the id of a capture that is yet to be freed, to its budget */
    struct endings *endings;
    uint64_t last_id;
};

/* A message about a capture, from any thread to the loop. */
struct note {
    struct capture_list *captures;
    uint64_t id;
};

static struct capture_entry *entry_at(const struct capture_list *captures, guint index)
{
    return captures->entries->pdata[index];
}

const GPtrArray *capture_list_entries(const struct capture_list *captures)
{
    return captures->entries;
}

struct capture_entry *capture_list_find(const struct capture_list *captures, uint64_t id)
{
    for (guint i = 0; i < captures->entries->len; i++) {
        if (entry_at(captures, i)->id == id)
            return entry_at(captures, i);
    }
    return NULL;
}

struct capture_entry *capture_list_find_named(const struct capture_list *captures,
                                              const struct identity *viewer, const char *name,
                                              bool only_open)
{
    struct capture_entry *found = NULL;
    for (guint i = captures->entries->len; i-- > 0;) {
        struct capture_entry *entry = entry_at(captures, i);
        if (!identity_may_see(viewer, entry->owner.uid) || strcmp(entry->name, name) != 0 ||
            (only_open && !entry->agent))
            continue;
        if (entry->owner.uid == viewer->uid)
            return entry;
        found = found ? found : entry;
    }
    return found;
}

struct capture_entry *capture_list_find_chosen(const struct capture_list *captures,
                                               const struct identity *viewer,
                                               struct capture_choice choice, GError **error)
{
    struct capture_entry *entry =
        choice.name ? capture_list_find_named(captures, viewer, choice.name, false)
                    : capture_list_find(captures, choice.id);
    if (entry && identity_may_see(viewer, entry->owner.uid))
        return entry;
    if (choice.name)
        g_set_error(error, FAULT, FAULT_NO_SUCH_CAPTURE, "there is no capture named '%s'",
                    choice.name);
    else
        g_set_error(error, FAULT, FAULT_NO_SUCH_CAPTURE, "there is no capture with id %" PRIu64,
                    choice.id);
    return NULL;
}

/* For an entry that has left the list. */
static void free_entry(void *pointer)
{
    struct capture_entry *entry = pointer;
    g_hash_table_insert(entry->captures->dropped, GSIZE_TO_POINTER(entry->id), entry->owner.budget);
    endings_note_dropped(entry->captures->endings, entry->owner.uid,
                         capture_summary(entry->capture));
    pass_abandon(capture_pass(entry->capture));
    capture_release(entry->capture);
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
        struct capture_entry *entry = entry_at(captures, i);
        entry->has_new_room |= entry->owner.budget == owner;
        if (entry->owner.budget == owner && entry->refused)
            g_ptr_array_add(refused, g_steal_pointer(&entry->refused));
    }
    for (guint i = 0; i < refused->len; i++)
        captures->host->on_call(refused->pdata[i]);
}

static void post_freed_note(void *user_data, uint64_t id)
{
    struct note note = {user_data, id};
    mailbox_post(note.captures->host->mailbox, take_freed_note, g_memdup2(&note, sizeof note));
}

/* It is the user's own capture that goes, so that nobody can push out another's. */
static bool drop_oldest(struct capture_list *captures, const struct identity *owner)
{
    for (guint i = 0; i < captures->entries->len; i++) {
        const struct capture_entry *entry = entry_at(captures, i);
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

/* A profile makes room by merging its own contexts, so small closed captures need not go for it. */
static bool closed_profiles_are_small(const struct capture_list *captures,
                                      const struct identity *owner)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < captures->entries->len; i++) {
        const struct capture_entry *entry = entry_at(captures, i);
        if (entry->is_finished && entry->owner.uid == owner->uid)
            bytes += pass_summarize(capture_pass(entry->capture)).profile_bytes;
    }
    return bytes <= owner->budget->limits[RESOURCE_PROFILE_BYTES] / 4;
}

/* Decoding and replay cannot wait for room, so closed captures give way before it runs out. */
static void keep_headroom(struct capture_list *captures, const struct identity *owner)
{
    const struct budget *budget = owner->budget;
    bool is_short = false;
    for (enum resource held = RESOURCE_FIRST_HELD; held < RESOURCE_COUNT; held++)
        is_short |= budget_needed(budget, held) > budget->limits[held] - budget->limits[held] / 4 &&
                    !(held == RESOURCE_PROFILE_BYTES && closed_profiles_are_small(captures, owner));
    if (is_short && !is_dropping(captures, owner))
        drop_oldest(captures, owner);
}

static void end_image_room_search(void *user_data, uint64_t id, enum image_room room)
{
    struct capture_list *captures = user_data;
    struct capture_entry *entry = capture_list_find(captures, id);
    if (!entry)
        return;
    entry->may_find_image_room = room != IMAGE_ROOM_NONE;
    if (room == IMAGE_ROOM_LATER)
        entry->postponed = entry->agent->call;
    else
        captures->host->on_call(entry->agent->call);
}

static void seek_image_room(struct capture_list *captures, const struct capture_entry *own)
{
    GPtrArray *open = g_ptr_array_new();
    g_ptr_array_add(open, capture_retain(own->capture));
    for (guint i = 0; i < captures->entries->len; i++) {
        const struct capture_entry *entry = entry_at(captures, i);
        if (entry != own && !entry->is_finished && entry->owner.uid == own->owner.uid)
            g_ptr_array_add(open, capture_retain(entry->capture));
    }
    image_room_seek(open, captures->host->mailbox, end_image_room_search, captures);
}

bool capture_list_make_room(struct capture_list *captures, struct call *call)
{
    struct capture_entry *entry = capture_list_find(captures, call->fed_id);
    if (!entry)
        return false;
    if (entry->has_new_room)
        captures->host->on_call(call);
    else if (is_dropping(captures, &entry->owner) || drop_oldest(captures, &entry->owner))
        entry->refused = call;
    else if (entry->may_find_image_room)
        seek_image_room(captures, entry);
    else
        return false;
    return true;
}

struct capture_list *capture_list_new(const struct peer_host *host)
{
    struct capture_list *captures = g_new0(struct capture_list, 1);
    captures->host = host;
    captures->entries = g_ptr_array_new_with_free_func(free_entry);
    captures->listeners = g_ptr_array_new();
    captures->dropped = g_hash_table_new(NULL, NULL);
    captures->endings = endings_new();
    return captures;
}

void capture_list_abandon(struct capture_list *captures)
{
    g_ptr_array_set_size(captures->entries, 0);
}

void capture_list_free(struct capture_list *captures)
{
    g_hash_table_unref(captures->dropped);
    g_ptr_array_unref(captures->listeners);
    g_ptr_array_unref(captures->entries);
    endings_free(captures->endings);
    g_free(captures);
}

void capture_list_add_listener(struct capture_list *captures, struct capture_listener *listener)
{
    g_ptr_array_add(captures->listeners, listener);
}

void capture_list_remove_listener(struct capture_list *captures, struct capture_listener *listener)
{
    g_ptr_array_remove(captures->listeners, listener);
}

struct last_reply {
    struct capture *capture;
    json_t *parameters;
};

static bool prepare_last_reply(struct call *call, GError **error G_GNUC_UNUSED)
{
    g_autofree struct last_reply *reply = call->user_data;
    json_object_set_new(reply->parameters, "status", capture_status(reply->capture, NULL));
    call_prepare_reply(call, reply->parameters);
    capture_release(reply->capture);
    return true;
}

void capture_list_reply_with_status(const struct capture_entry *entry, struct call *call,
                                    json_t *parameters)
{
    struct last_reply reply = {capture_retain(entry->capture), parameters};
    call->user_data = g_memdup2(&reply, sizeof reply);
    call_on_worker(call, prepare_last_reply, call_conclude);
}

static void finish(struct capture_entry *entry)
{
    const GPtrArray *listeners = entry->captures->listeners;
    for (guint i = listeners->len; i-- > 0;) { /* backwards, since each may remove itself */
        struct capture_listener *listener = listeners->pdata[i];
        listener->on_finishing(listener, entry);
    }
    entry->is_finished = true;
    entry->finished_at = g_get_monotonic_time();
    log_line(LOG_INFO, "capture %" PRIu64 " (%s) is closed", entry->id, entry->name);
    endings_note_closed(entry->captures->endings, entry->owner.uid);
    if (entry->waiting)
        capture_list_reply_with_status(entry, g_steal_pointer(&entry->waiting), json_object());
}

static void check_progress(struct capture_entry *entry)
{
    struct pass_summary progress = pass_watch(capture_pass(entry->capture));
    if (entry->agent && entry->waiting && progress.has_room)
        call_reply(g_steal_pointer(&entry->waiting), NULL);
    if (progress.is_finished && !entry->is_finished)
        finish(entry);
}

static void take_progress_note(void *user_data)
{
    g_autofree struct note *note = user_data;
    struct capture_entry *entry = capture_list_find(note->captures, note->id);
    if (entry && (entry->waiting || !entry->agent))
        check_progress(entry);
}

static void post_progress_note(void *user_data, uint64_t id)
{
    struct note note = {user_data, id};
    mailbox_post(note.captures->host->mailbox, take_progress_note, g_memdup2(&note, sizeof note));
}

struct capture_entry *capture_list_open(struct capture_list *captures, struct peer *agent,
                                        struct capture_setup *setup, GError **error)
{
    const struct identity *owner = &agent->identity;
    const struct capture_entry *namesake =
        capture_list_find_named(captures, owner, setup->name, true);
    if (namesake && namesake->owner.uid == owner->uid) {
        g_set_error(error, FAULT, FAULT_CAPTURE_EXISTS, "a capture named '%s' is still open",
                    setup->name);
        return NULL;
    }
    if (budget_is_spent(owner->budget, RESOURCE_CAPTURES))
        drop_oldest(captures, owner);
    else
        keep_headroom(captures, owner);
    if (!budget_take(owner->budget, RESOURCE_CAPTURES, 1, error))
        return NULL;

    const struct config *config = captures->host->config;
    setup->id = ++captures->last_id;
    setup->uid = owner->uid;
    setup->store.budget = owner->budget;
    setup->store.wants_reference_decoders = config->opencsd_only;
    setup->settings.queue_mark = config->queue_mark;
    setup->settings.queue_limit = config->queue_limit;
    setup->settings.quiet_cpu = (int64_t)config->quiet_cpu * 1000;
    setup->settings.has_no_time_limit = config->is_private;
    setup->settings.stack_depth = (uint32_t)config->stack_depth;
    setup->settings.exited_threads = config->exited_threads;
    setup->settings.exited_bytes = config->exited_bytes;
    setup->settings.exited_names = config->exited_names;
    setup->pool = owner->pool;
    setup->on_progress = post_progress_note;
    setup->on_freed = post_freed_note;
    setup->user_data = captures;
    struct capture_entry *entry = g_new(struct capture_entry, 1);
    *entry = (struct capture_entry){
        .id = setup->id,
        .name = g_strdup(setup->name),
        .owner = *owner,
        .capture = capture_new(setup),
        .agent = agent,
        .captures = captures,
    };
    g_ptr_array_add(captures->entries, entry);
    log_line(LOG_INFO, "capture %" PRIu64 " (%s) is opened by user %u", entry->id, entry->name,
             owner->uid);
    for (guint i = 0; i < captures->listeners->len; i++) {
        struct capture_listener *listener = captures->listeners->pdata[i];
        listener->on_opened(listener, entry);
    }
    return entry;
}

struct capture_entry *capture_list_find_fed(const struct capture_list *captures, struct peer *agent,
                                            int64_t id, GError **error)
{
    struct capture_entry *entry = capture_list_find(captures, (uint64_t)id);
    if (entry && entry->agent == agent) {
        if (agent->call->fed_id == 0) /* it is not being made again */
            entry->may_find_image_room = g_str_has_suffix(agent->call->method, ".AddImage");
        agent->call->feeds = true;
        agent->call->fed_id = entry->id;
        entry->has_new_room = false;
        entry->heard_at = g_get_monotonic_time();
        return entry;
    }
    g_set_error(error, FAULT, FAULT_NO_SUCH_CAPTURE,
                "this connection has no open capture with id %" PRId64, id);
    return NULL;
}

GPtrArray *capture_list_select(const struct capture_list *captures, const struct identity *viewer,
                               const GArray *choices, GError **error)
{
    g_autoptr(GHashTable) chosen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < choices->len; i++) {
        struct capture_entry *entry = capture_list_find_chosen(
            captures, viewer, g_array_index(choices, struct capture_choice, i), error);
        if (!entry)
            return NULL;
        g_hash_table_add(chosen, entry);
    }
    GPtrArray *selected = g_ptr_array_new();
    for (guint i = 0; i < captures->entries->len; i++) {
        struct capture_entry *entry = entry_at(captures, i);
        if (choices->len > 0 ? g_hash_table_contains(chosen, entry)
                             : identity_may_see(viewer, entry->owner.uid))
            g_ptr_array_add(selected, entry);
    }
    return selected;
}

static void stop_waiting(struct call *call)
{
    struct capture_entry *entry = call->user_data;
    entry->waiting = NULL;
    call_reply(call, NULL);
}

static void wait_for_progress(struct capture_entry *entry, struct call *call)
{
    entry->waiting = call;
    if (call) {
        call->user_data = entry;
        call->on_hang_up = stop_waiting;
    }
    check_progress(entry);
}

void capture_list_await_room(struct capture_entry *entry, struct call *call)
{
    wait_for_progress(entry, call);
}

void capture_list_close(struct capture_entry *entry, struct call *call)
{
    entry->agent = NULL;
    capture_close(entry->capture);
    wait_for_progress(entry, call);
}

bool capture_list_is_feeding(const struct capture_list *captures, const struct peer *agent)
{
    for (guint i = 0; i < captures->entries->len; i++) {
        if (entry_at(captures, i)->agent == agent)
            return true;
    }
    return false;
}

void capture_list_forget_peer(struct capture_list *captures, const struct peer *peer)
{
    for (guint i = 0; i < captures->entries->len; i++) {
        if (entry_at(captures, i)->agent == peer)
            capture_list_close(entry_at(captures, i), NULL);
    }
    endings_forget_peer(captures->endings, peer);
}

struct endings *capture_list_endings(const struct capture_list *captures)
{
    return captures->endings;
}

static bool has_passed(int64_t since, uint64_t milliseconds)
{
    return milliseconds > 0 && (uint64_t)(g_get_monotonic_time() - since) / 1000 >= milliseconds;
}

/* Calls on a connection take turns, so an agent that waits for a reply is not silent. */
static void check_silence(struct capture_entry *entry, uint64_t delay)
{
    if (entry->agent->call && entry->agent->call->feeds) {
        entry->heard_at = g_get_monotonic_time();
    } else if (has_passed(entry->heard_at, delay)) {
        entry->heard_at = 0;
        capture_note_silence(entry->capture);
    }
}

void capture_list_tick(struct capture_list *captures)
{
    const struct config *config = captures->host->config;
    g_autoptr(GPtrArray) fed = g_ptr_array_new();
    for (guint i = captures->entries->len; i-- > 0;) {
        struct capture_entry *entry = entry_at(captures, i);
        if (entry->agent && entry->heard_at)
            check_silence(entry, config->silence);
        if (entry->agent)
            g_ptr_array_add(fed, entry);
        if (entry->is_finished && has_passed(entry->finished_at, config->retention))
            g_ptr_array_remove_index(captures->entries, i);
    }
    for (guint i = 0; i < fed->len; i++) {
        struct capture_entry *entry = fed->pdata[i];
        if (entry->postponed)
            captures->host->on_call(g_steal_pointer(&entry->postponed));
        if (machine_image_pressure(capture_machine(entry->capture)).is_due)
            pass_wake(capture_pass(entry->capture));
        keep_headroom(captures, &entry->owner);
        if (budget_is_half_spent(entry->owner.budget, RESOURCE_PROFILE_BYTES))
            pass_shrink_profiles(capture_pass(entry->capture));
    }
    endings_tick(captures->endings);
}

bool capture_list_is_idle(const struct capture_list *captures)
{
    for (guint i = 0; i < captures->entries->len; i++) {
        if (!entry_at(captures, i)->is_finished)
            return false;
    }
    return endings_are_fetched(captures->endings);
}
