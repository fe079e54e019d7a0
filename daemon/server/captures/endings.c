#include "daemon/server/captures/endings.h"

#include "proto/time_units.h"
#include "proto/wire.h"

enum {
    MAX_DROPPED = 16 << 10,
    /* A client can then tell a daemon that hangs from one with nothing to say. */
    LONGEST_WAIT = 30 * G_USEC_PER_SEC,
    TIME_TO_FETCH = 5 * G_USEC_PER_SEC,
};

struct dropped {
    uid_t owner;
    char summary[]; /* as text, which is smaller than a tree of JSON values */
};

/* A peer that has called AwaitClosing. */
struct collector {
    struct endings *endings;
    const struct peer *peer;
    struct call *call; /* NULL while it is away, fetching */
    int64_t since;     /* it called, or was answered */
};

struct endings {
    int64_t started; /* nanoseconds since 1970 */
    int64_t closed_count;
    int64_t dropped_count;
    GQueue dropped; /* the last of them, oldest first */
    GHashTable *collectors;
};

struct endings *endings_new(void)
{
    struct endings *endings = g_new0(struct endings, 1);
    endings->started = unix_nanoseconds_now();
    endings->collectors = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return endings;
}

void endings_free(struct endings *endings)
{
    g_queue_clear_full(&endings->dropped, g_free);
    g_hash_table_unref(endings->collectors);
    g_free(endings);
}

static void answer(struct call *call)
{
    struct collector *collector = call->user_data;
    collector->call = NULL;
    collector->since = g_get_monotonic_time();
    call_reply(call, json_pack("{sI}", "closed", (json_int_t)collector->endings->closed_count));
}

#define FOR_EACH_COLLECTOR(collector, endings)                                                     \
    GHashTableIter iterator;                                                                       \
    g_hash_table_iter_init(&iterator, (endings)->collectors);                                      \
    for (struct collector *collector = NULL;                                                       \
         g_hash_table_iter_next(&iterator, NULL, (void **)&(collector));)

void endings_note_closed(struct endings *endings, uid_t owner)
{
    endings->closed_count++;
    FOR_EACH_COLLECTOR(collector, endings) {
        if (collector->call && identity_may_see(&collector->peer->identity, owner))
            answer(collector->call);
    }
}

void endings_await(struct endings *endings, struct call *call, int64_t after)
{
    struct collector *collector = g_new(struct collector, 1);
    *collector = (struct collector){endings, call->peer, call, g_get_monotonic_time()};
    g_hash_table_insert(endings->collectors, call->peer, collector);
    call->user_data = collector;
    call->on_hang_up = answer;
    if (after != endings->closed_count)
        answer(call);
}

void endings_tick(struct endings *endings)
{
    FOR_EACH_COLLECTOR(collector, endings) {
        if (collector->call && g_get_monotonic_time() - collector->since >= LONGEST_WAIT)
            answer(collector->call);
    }
}

bool endings_are_fetched(const struct endings *endings)
{
    FOR_EACH_COLLECTOR(collector, endings) {
        if (!collector->call && g_get_monotonic_time() - collector->since < TIME_TO_FETCH)
            return false;
    }
    return true;
}

void endings_forget_peer(struct endings *endings, const struct peer *peer)
{
    g_hash_table_remove(endings->collectors, peer);
}

void endings_note_dropped(struct endings *endings, uid_t owner, json_t *summary)
{
    endings->dropped_count++;
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, summary);
    json_decref(summary);
    struct dropped *dropped = g_malloc(sizeof *dropped + text->len + 1);
    dropped->owner = owner;
    memcpy(dropped->summary, text->str, text->len + 1);
    g_queue_push_tail(&endings->dropped, dropped);
    if (endings->dropped.length > MAX_DROPPED)
        g_free(g_queue_pop_head(&endings->dropped));
}

json_t *endings_list_dropped(const struct endings *endings, const struct identity *viewer,
                             int64_t after)
{
    int64_t wanted = after < 0 ? 0 : MAX(endings->dropped_count - after, 0);
    int64_t known = MIN(wanted, endings->dropped.length);
    json_t *captures = json_array();
    for (const GList *link = g_queue_peek_nth_link((GQueue *)&endings->dropped,
                                                   endings->dropped.length - (guint)known);
         link; link = link->next) {
        const struct dropped *dropped = link->data;
        if (identity_may_see(viewer, dropped->owner))
            json_array_append_new(captures, json_loads(dropped->summary, 0, NULL));
    }
    return json_pack("{sI sI sI so}", "started", (json_int_t)endings->started, "dropped",
                     (json_int_t)endings->dropped_count, "forgotten", (json_int_t)(wanted - known),
                     "captures", captures);
}
