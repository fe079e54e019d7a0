#include "daemon/server/captures/snapshots.h"

#include "daemon/base/arrays.h"

/* An agent that hangs must not keep anyone from the history that is held. */
enum {
    PATIENCE = 10 * G_USEC_PER_SEC
};

struct snapshots {
    const struct peer_host *host;
    struct capture_list *captures;
    GQueue waiting;
};

struct wanted_snapshot {
    uint64_t capture;
    uint64_t number;
};

struct waiting_call {
    struct snapshots *snapshots;
    struct call *call;
    GArray *wanted;
    int64_t since;
};

struct snapshots *snapshots_new(const struct peer_host *host, struct capture_list *captures)
{
    struct snapshots snapshots = {host, .captures = captures};
    return g_memdup2(&snapshots, sizeof snapshots);
}

void snapshots_free(struct snapshots *snapshots)
{
    g_free(snapshots);
}

/* Returns the call. */
static struct call *stop_waiting(struct waiting_call *waiting)
{
    struct call *call = waiting->call;
    g_queue_remove(&waiting->snapshots->waiting, waiting);
    g_array_unref(waiting->wanted);
    g_free(waiting);
    call->on_hang_up = NULL;
    call->has_had_snapshots = true;
    return call;
}

static void on_hang_up(struct call *call)
{
    call_reply(stop_waiting(call->user_data), NULL);
}

static bool must_wait(const struct waiting_call *waiting)
{
    ARRAY_FOR_EACH(const struct wanted_snapshot, wanted, waiting->wanted) {
        const struct capture_entry *entry =
            capture_list_find(waiting->snapshots->captures, wanted->capture);
        if (entry && !entry->is_finished && entry->snapshots.taken < wanted->number)
            return g_get_monotonic_time() - waiting->since < PATIENCE;
    }
    return false;
}

void snapshots_tick(struct snapshots *snapshots)
{
    for (const GList *link = snapshots->waiting.head, *next = NULL; link; link = next) {
        next = link->next;
        if (!must_wait(link->data))
            snapshots->host->on_call(stop_waiting(link->data));
    }
}

uint64_t snapshots_poll(struct snapshots *snapshots, struct capture_entry *entry, uint64_t taken)
{
    entry->snapshots.polled_at = g_get_monotonic_time();
    entry->snapshots.taken = MIN(taken, entry->snapshots.wanted);
    uint64_t wanted = entry->snapshots.wanted;
    snapshots_tick(snapshots);
    return wanted;
}

bool snapshots_await(struct snapshots *snapshots, struct call *call, const GArray *choices)
{
    g_autoptr(GPtrArray) entries =
        call->has_had_snapshots
            ? NULL
            : capture_list_select(snapshots->captures, &call->peer->identity, choices, NULL);
    int64_t now = g_get_monotonic_time();
    GArray *wanted = NULL;
    for (guint i = 0; entries && i < entries->len; i++) {
        struct capture_entry *entry = entries->pdata[i];
        if (entry->agent && entry->snapshots.polled_at > 0 &&
            now - entry->snapshots.polled_at < PATIENCE) {
            struct wanted_snapshot snapshot = {entry->id, ++entry->snapshots.wanted};
            ARRAY_ADD(&wanted, &snapshot);
        }
    }
    if (!wanted)
        return false;
    struct waiting_call waiting = {snapshots, call, wanted, now};
    g_queue_push_tail(&snapshots->waiting, call->user_data = g_memdup2(&waiting, sizeof waiting));
    call->on_hang_up = on_hang_up;
    return true;
}
