#include "daemon/server/captures/clips.h"

#include "daemon/base/arrays.h"
#include "daemon/base/fault.h"
#include "daemon/capture/status.h"

#include <inttypes.h>

enum {
    AWAKE_MICROSECONDS = 5 * G_USEC_PER_SEC,
    MAX_IDLE_AWAKE = 4,
    /* With its number, a clip's name must be short enough to be asked for. */
    MAX_SOURCE_NAME_BYTES = 232,
};

struct clips {
    struct capture_listener listener; /* first, so that its pointer is the clips' */
    const struct peer_host *host;
    struct capture_list *captures;
    GQueue waiting;
};

/* A call that waits for some clips. It counts among their readers, so that they stay awake. */
struct waiting_call {
    struct clips *clips;
    struct call *call;
    GArray *ids;
    bool is_for_status;
    GError *error;
};

/* A clip on its way to being awake. */
struct waking {
    struct clips *clips;
    uint64_t id;
    bool is_for_status;
    struct capture *capture;
    json_t *status;
    GError *error;
};

char *clips_next_name(struct capture *source)
{
    const char *name = capture_settings(source)->name;
    const char *end = strlen(name) > MAX_SOURCE_NAME_BYTES
                          ? g_utf8_prev_char(name + MAX_SOURCE_NAME_BYTES + 1)
                          : strchr(name, 0);
    return g_strdup_printf("%.*s@%" PRIu64, (int)(end - name), name,
                           capture_next_clip_number(source));
}

static struct capture_setup setup_of(const struct capture_entry *entry)
{
    struct capture_setup setup = {
        .id = entry->id,
        .name = entry->name,
        .settings = {.history = ENDLESS_HISTORY, .history_is_fixed = true}};
    capture_list_configure(entry->captures, &entry->owner, &setup);
    clip_describe(entry->clip, &setup);
    return setup;
}

json_t *clips_status(const struct capture_entry *entry)
{
    struct capture_setup setup = setup_of(entry);
    return json_deep_copy(entry->clip_status)
               ?: capture_status_of_nothing(&setup, clip_state(entry->clip));
}

/* Returns the call. */
static struct call *stop_waiting(struct waiting_call *waiting)
{
    struct call *call = waiting->call;
    g_queue_remove(&waiting->clips->waiting, waiting);
    ARRAY_FOR_EACH(const uint64_t, id, waiting->ids) {
        struct capture_entry *entry = capture_list_find(waiting->clips->captures, *id);
        if (entry)
            entry->readers--;
    }
    g_array_unref(waiting->ids);
    g_clear_error(&waiting->error);
    g_free(waiting);
    call->on_hang_up = NULL;
    call->user_data = NULL;
    return call;
}

static void on_hang_up(struct call *call)
{
    call_reply(stop_waiting(call->user_data), NULL);
}

static void make_calls_again(void *user_data)
{
    struct clips *clips = user_data;
    for (guint left = clips->waiting.length; left > 0; left--) {
        struct waiting_call *waiting = g_queue_peek_head(&clips->waiting);
        GError *error = g_steal_pointer(&waiting->error);
        if (error)
            call_fail(stop_waiting(waiting), error);
        else
            clips->host->on_call(stop_waiting(waiting));
    }
}

void clips_post_cut(void *clips)
{
    mailbox_post(((struct clips *)clips)->host->mailbox, make_calls_again, clips);
}

static void on_dropping(struct capture_listener *listener, struct capture_entry *entry)
{
    if (entry->clip && entry->readers > 0)
        clips_post_cut(listener);
}

struct clips *clips_new(const struct peer_host *host, struct capture_list *captures)
{
    struct clips *clips = g_new(struct clips, 1);
    *clips = (struct clips){{.on_dropping = on_dropping}, host, .captures = captures};
    capture_list_add_listener(captures, &clips->listener);
    return clips;
}

void clips_free(struct clips *clips)
{
    capture_list_remove_listener(clips->captures, &clips->listener);
    g_free(clips);
}

static void fail_calls_for(struct clips *clips, struct capture_entry *entry, const GError *error)
{
    for (const GList *link = clips->waiting.head; link; link = link->next) {
        struct waiting_call *waiting = link->data;
        ARRAY_FOR_EACH(const uint64_t, id, waiting->ids) {
            if (*id == entry->id && !waiting->error && !waiting->is_for_status)
                g_set_error(&waiting->error, FAULT, error->code,
                            "the clip '%s' cannot be decoded: %s", entry->name, error->message);
        }
    }
}

static void end_waking(void *user_data)
{
    g_autofree struct waking *waking = user_data;
    g_autoptr(GError) error = waking->error;
    g_autoptr(json_t) status = waking->status;
    struct capture_entry *entry = capture_list_find(waking->clips->captures, waking->id);
    if (entry && error) {
        fail_calls_for(waking->clips, entry, error);
        status = clips_status(entry);
    }
    if (entry) {
        entry->is_waking = false;
        entry->used_at = g_get_monotonic_time();
        json_decref(entry->clip_status);
        entry->clip_status = g_steal_pointer(&status);
        if (!waking->is_for_status || entry->readers > 1)
            entry->capture = g_steal_pointer(&waking->capture);
    }
    g_clear_pointer(&waking->capture, capture_release);
    make_calls_again(waking->clips);
}

static void on_decoded(void *user_data, struct capture *capture, GError *error)
{
    struct waking *waking = user_data;
    waking->capture = capture;
    waking->status = capture ? capture_status(capture) : NULL;
    waking->error = error;
    mailbox_post(waking->clips->host->mailbox, end_waking, waking);
}

static void wake(struct clips *clips, struct capture_entry *entry, bool is_for_status)
{
    if (entry->capture || entry->is_waking || !clip_is_settled(entry->clip))
        return;
    entry->is_waking = true;
    struct waking waking = {clips, entry->id, .is_for_status = is_for_status};
    clip_decode(entry->clip, setup_of(entry), NULL, on_decoded, g_memdup2(&waking, sizeof waking));
}

static void wait_for(struct clips *clips, struct call *call, const GPtrArray *entries,
                     bool is_for_status)
{
    struct waiting_call *waiting = call->user_data = g_new(struct waiting_call, 1);
    *waiting = (struct waiting_call){clips, call, g_array_new(false, false, sizeof(uint64_t)),
                                     .is_for_status = is_for_status};
    call->on_hang_up = on_hang_up;
    g_queue_push_tail(&clips->waiting, waiting);
    for (guint i = 0; i < entries->len; i++) {
        struct capture_entry *entry = entries->pdata[i];
        entry->readers++;
        g_array_append_val(waiting->ids, entry->id);
        wake(clips, entry, is_for_status);
    }
}

bool clips_wake_chosen(struct clips *clips, struct call *call, const GArray *choices)
{
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    bool must_wait = false;
    ARRAY_FOR_EACH(const struct capture_choice, choice, choices) {
        struct capture_entry *entry =
            capture_list_find_chosen(clips->captures, &call->peer->identity, *choice, NULL);
        if (!entry || !entry->clip)
            continue;
        g_autoptr(GError) error = NULL;
        if (clip_is_settled(entry->clip) && !clip_excerpt(entry->clip, &error)) {
            call_fail(call, g_error_new(FAULT, FAULT_NO_SUCH_CAPTURE,
                                        "the clip '%s' could not be made: %s", entry->name,
                                        fault_reason(error)));
            return true;
        }
        entry->used_at = g_get_monotonic_time();
        must_wait |= !entry->capture;
        g_ptr_array_add(chosen, entry);
    }
    if (must_wait)
        wait_for(clips, call, chosen, false);
    return must_wait;
}

bool clips_wake_for_status(struct clips *clips, struct call *call, const GPtrArray *entries)
{
    g_autoptr(GPtrArray) first = g_ptr_array_new();
    for (guint i = 0; i < entries->len && first->len == 0; i++) {
        struct capture_entry *entry = entries->pdata[i];
        if (entry->clip && !entry->clip_status && clip_is_settled(entry->clip) &&
            clip_excerpt(entry->clip, NULL))
            g_ptr_array_add(first, entry);
    }
    if (first->len > 0)
        wait_for(clips, call, first, true);
    return first->len > 0;
}

void clips_tick(struct clips *clips)
{
    const GPtrArray *entries = capture_list_entries(clips->captures);
    int64_t now = g_get_monotonic_time();
    struct capture_entry *least_recent = NULL;
    unsigned idle = 0;
    for (guint i = 0; i < entries->len; i++) {
        struct capture_entry *entry = entries->pdata[i];
        if (!entry->clip || !entry->capture || entry->readers > 0)
            continue;
        idle++;
        if (!least_recent || entry->used_at < least_recent->used_at)
            least_recent = entry;
    }
    if (least_recent &&
        (idle > MAX_IDLE_AWAKE || now - least_recent->used_at >= AWAKE_MICROSECONDS)) {
        g_clear_pointer(&least_recent->capture, capture_release);
        clips_tick(clips);
    }
}
