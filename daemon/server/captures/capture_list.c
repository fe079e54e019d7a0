#include "daemon/server/captures/capture_list.h"

#include "daemon/base/fault.h"
#include "daemon/base/log.h"
#include "daemon/capture/status.h"
#include "daemon/server/captures/room.h"

#include <inttypes.h>
#include <string.h>

struct capture_list {
    const struct peer_host *host;
    GPtrArray *entries; /* oldest first */
    GPtrArray *listeners;
    struct room *room;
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
    return capture_entries_find(captures->entries, id);
}

struct capture_entry *capture_list_find_named(const struct capture_list *captures,
                                              const struct identity *viewer, const char *name,
                                              bool only_open)
{
    struct capture_entry *found = NULL;
    for (guint i = captures->entries->len; i-- > 0;) {
        struct capture_entry *entry = entry_at(captures, i);
        if (!identity_may_see(viewer, entry->owner.uid) || strcmp(entry->name, name) != 0 ||
            entry->viewer || (only_open && !entry->agent))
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

/* Backwards, since each listener may remove itself. */
#define TELL_LISTENERS(entry, event)                                                               \
    for (guint at = (entry)->captures->listeners->len; at-- > 0;) {                                \
        struct capture_listener *listener = (entry)->captures->listeners->pdata[at];               \
        if (listener->event)                                                                       \
            listener->event(listener, entry);                                                      \
    }

/* For an entry that has left the list. */
static void free_entry(void *pointer)
{
    struct capture_entry *entry = pointer;
    struct capture_list *captures = entry->captures;
    if (!entry->viewer) {
        room_expect(captures->room, entry);
        budget_give(entry->owner.budget, entry->clip ? RESOURCE_CLIPS : RESOURCE_CAPTURES, 1);
    }
    if (capture_entry_is_agents(entry)) {
        endings_note_dropped(captures->endings, entry->owner.uid, capture_summary(entry->capture));
        pass_abandon(capture_pass(entry->capture));
    }
    if (entry->clip) {
        clip_tell_when_freed(entry->clip, room_post_freed, captures->room, entry->id);
        clip_hurry(entry->clip);
        clip_release(entry->clip);
    }
    g_clear_pointer(&entry->capture, capture_release);
    json_decref(entry->clip_status);
    g_free(entry->name);
    g_free(entry);
}

void capture_list_drop(struct capture_entry *entry)
{
    struct capture_list *captures = entry->captures;
    /* A view comes after its source. */
    for (guint i = captures->entries->len; entry_at(captures, --i) != entry;) {
        if (entry_at(captures, i)->source_id == entry->id)
            capture_list_drop(entry_at(captures, i));
    }
    TELL_LISTENERS(entry, on_dropping);
    if (entry->viewer) {
        capture_list_find(captures, entry->source_id)->readers--;
        budget_give(entry->owner.budget, RESOURCE_QUERIES, 1);
    }
    g_ptr_array_remove(captures->entries, entry);
}

bool capture_list_make_room(struct capture_list *captures, struct call *call)
{
    return room_make_for_call(captures->room, call);
}

struct capture_list *capture_list_new(const struct peer_host *host)
{
    struct capture_list *captures = g_new0(struct capture_list, 1);
    captures->host = host;
    captures->entries = g_ptr_array_new_with_free_func(free_entry);
    captures->listeners = g_ptr_array_new();
    captures->room = room_new(host, captures->entries, capture_list_drop);
    captures->endings = endings_new();
    return captures;
}

void capture_list_abandon(struct capture_list *captures)
{
    g_ptr_array_set_size(captures->entries, 0);
}

void capture_list_free(struct capture_list *captures)
{
    room_free(captures->room);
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
    json_object_set_new(reply->parameters, "status", capture_status(reply->capture));
    call_prepare_reply(call, reply->parameters);
    capture_release(reply->capture);
    return true;
}

void capture_list_reply_with_status(struct capture *capture, struct call *call, json_t *parameters)
{
    struct last_reply reply = {capture_retain(capture), parameters};
    call->user_data = g_memdup2(&reply, sizeof reply);
    call_on_worker(call, prepare_last_reply, call_conclude);
}

static void drop_noted(void *user_data)
{
    g_autofree struct note *note = user_data;
    struct capture_entry *entry = capture_list_find(note->captures, note->id);
    if (entry)
        capture_list_drop(entry);
}

static void finish(struct capture_entry *entry)
{
    TELL_LISTENERS(entry, on_finishing);
    entry->is_finished = true;
    entry->finished_at = g_get_monotonic_time();
    log_line(LOG_INFO, "capture %" PRIu64 " (%s) is closed", entry->id, entry->name);
    endings_note_closed(entry->captures->endings, entry->owner.uid);
    if (entry->waiting)
        capture_list_reply_with_status(entry->capture, g_steal_pointer(&entry->waiting),
                                       json_object());
    /* It is empty, and would hide an earlier capture of its name. */
    if (capture_entry_is_agents(entry) && capture_lacks_saved_parts(entry->capture)) {
        struct note note = {entry->captures, entry->id};
        mailbox_post(entry->captures->host->mailbox, drop_noted, g_memdup2(&note, sizeof note));
    }
}

static void check_progress(struct capture_entry *entry)
{
    if (entry->agent && entry->waiting && capture_watch_room(entry->capture))
        call_reply(g_steal_pointer(&entry->waiting), NULL);
    if (!entry->agent && !entry->is_finished &&
        pass_watch(capture_pass(entry->capture)).is_finished)
        finish(entry);
}

static void take_progress_note(void *user_data)
{
    g_autofree struct note *note = user_data;
    struct capture_entry *entry = capture_list_find(note->captures, note->id);
    if (!entry)
        return;
    TELL_LISTENERS(entry, on_progress);
    check_progress(entry);
}

void capture_list_post_progress(void *captures, uint64_t id)
{
    struct note note = {captures, id};
    mailbox_post(note.captures->host->mailbox, take_progress_note, g_memdup2(&note, sizeof note));
}

void capture_list_configure(struct capture_list *captures, const struct identity *owner,
                            struct capture_setup *setup)
{
    const struct config *config = captures->host->config;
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
    setup->on_progress = capture_list_post_progress;
    setup->progress_data = captures;
    setup->on_freed = room_post_freed;
    setup->user_data = captures->room;
}

uint64_t capture_list_new_id(struct capture_list *captures)
{
    return ++captures->last_id;
}

static struct capture_entry *add_entry(struct capture_list *captures, struct capture_entry entry)
{
    entry.captures = captures;
    entry.is_finished = !entry.agent;
    entry.finished_at = g_get_monotonic_time();
    g_ptr_array_add(captures->entries, g_memdup2(&entry, sizeof entry));
    return entry_at(captures, captures->entries->len - 1);
}

struct capture_entry *capture_list_add_clip(struct capture_list *captures,
                                            const struct identity *owner, char *name,
                                            struct clip *clip)
{
    return add_entry(captures, (struct capture_entry){capture_list_new_id(captures), name, *owner,
                                                      .clip = clip});
}

void capture_list_add_view(struct capture_list *captures, const struct peer *viewer,
                           struct capture *view, struct capture_entry *source)
{
    source->readers++;
    budget_charge(viewer->identity.budget, RESOURCE_QUERIES, 1);
    add_entry(captures, (struct capture_entry){capture_settings(view)->id, g_strdup(source->name),
                                               viewer->identity, capture_retain(view),
                                               .viewer = viewer, .source_id = source->id});
}

/* The clips of an earlier capture of this name must keep theirs. */
static uint64_t last_clip_number(const struct capture_list *captures, const char *name)
{
    uint64_t last = 0;
    for (guint i = 0; i < captures->entries->len; i++) {
        const char *other = entry_at(captures, i)->name;
        guint64 number = 0;
        if (g_str_has_prefix(other, name) && other[strlen(name)] == '@' &&
            g_ascii_string_to_unsigned(other + strlen(name) + 1, 10, 0, INT64_MAX, &number, NULL))
            last = MAX(last, number);
    }
    return last;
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
    room_make_for_capture(captures->room, owner);
    if (!budget_take(owner->budget, RESOURCE_CAPTURES, 1, error))
        return NULL;

    capture_list_configure(captures, owner, setup);
    setup->id = capture_list_new_id(captures);
    setup->settings.history_is_fixed = setup->is_saved;
    setup->settings.history = setup->is_saved ? ENDLESS_HISTORY : captures->host->config->history;
    struct capture_entry *entry =
        add_entry(captures, (struct capture_entry){setup->id, g_strdup(setup->name), *owner,
                                                   capture_new(setup), .agent = agent});
    capture_set_clip_number(entry->capture, last_clip_number(captures, entry->name));
    log_line(LOG_INFO, "capture %" PRIu64 " (%s) is opened by user %u", entry->id, entry->name,
             owner->uid);
    TELL_LISTENERS(entry, on_opening);
    TELL_LISTENERS(entry, on_opened);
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
        if (choices->len > 0
                ? g_hash_table_contains(chosen, entry)
                : capture_entry_is_agents(entry) && identity_may_see(viewer, entry->owner.uid))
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
    for (guint i = captures->entries->len; i-- > 0;) {
        if (entry_at(captures, i)->viewer == peer)
            capture_list_drop(entry_at(captures, i));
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
        if (entry->is_finished && !entry->viewer && entry->readers == 0 &&
            has_passed(entry->finished_at, config->retention))
            capture_list_drop(entry);
    }
    for (guint i = 0; i < fed->len; i++)
        room_keep(captures->room, fed->pdata[i]);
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
