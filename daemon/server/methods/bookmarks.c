#include "daemon/server/methods/bookmarks.h"

#include "daemon/capture/changes.h"

struct bookmarks {
    const struct capture_list *captures;
    GHashTable *by_capture; /* from its id to an array of struct bookmark */
    uint64_t last_number;   /* of bookmarks and of places */
};

static void free_array(void *array)
{
    g_array_unref(array);
}

struct bookmarks *bookmarks_new(const struct capture_list *captures)
{
    struct bookmarks *bookmarks = g_new0(struct bookmarks, 1);
    bookmarks->captures = captures;
    bookmarks->by_capture = g_hash_table_new_full(NULL, NULL, NULL, free_array);
    return bookmarks;
}

void bookmarks_free(struct bookmarks *bookmarks)
{
    g_hash_table_unref(bookmarks->by_capture);
    g_free(bookmarks);
}

static GArray *list_of(const struct bookmarks *bookmarks, uint64_t capture_id)
{
    return g_hash_table_lookup(bookmarks->by_capture, GSIZE_TO_POINTER(capture_id));
}

static struct bookmark *find_in(GArray *list, const struct peer *peer)
{
    for (guint i = 0; list && i < list->len; i++) {
        if (g_array_index(list, struct bookmark, i).peer == peer)
            return &g_array_index(list, struct bookmark, i);
    }
    return NULL;
}

static void remove_from(GArray *list, const struct bookmark *bookmark)
{
    g_array_remove_index_fast(list, (guint)(bookmark - &g_array_index(list, struct bookmark, 0)));
}

struct bookmark *bookmarks_find(const struct bookmarks *bookmarks, const struct peer *peer,
                                uint64_t capture_id)
{
    return find_in(list_of(bookmarks, capture_id), peer);
}

static gboolean is_stale(void *capture_id, void *list, void *bookmarks)
{
    return ((GArray *)list)->len == 0 ||
           !capture_list_find(((struct bookmarks *)bookmarks)->captures,
                              GPOINTER_TO_SIZE(capture_id));
}

struct bookmark *bookmarks_add(struct bookmarks *bookmarks, const struct peer *peer,
                               uint64_t capture_id)
{
    GArray *list = list_of(bookmarks, capture_id);
    if (!list) {
        /*
         * A dropped capture takes its bookmarks with it, so this is only to keep the table small.
         */
        g_hash_table_foreach_remove(bookmarks->by_capture, is_stale, bookmarks);
        list = g_array_new(false, false, sizeof(struct bookmark));
        g_hash_table_insert(bookmarks->by_capture, GSIZE_TO_POINTER(capture_id), list);
    }
    unsigned held = 0;
    for (guint i = 0; i < list->len; i++)
        held += g_array_index(list, struct bookmark, i).peer->identity.uid == peer->identity.uid;
    if (held >= BOOKMARKS_PER_USER)
        return NULL;
    struct bookmark bookmark = {.peer = peer, .number = ++bookmarks->last_number};
    return &g_array_index(g_array_append_val(list, bookmark), struct bookmark, list->len - 1);
}

void bookmarks_move(struct bookmarks *bookmarks, struct bookmark *bookmark)
{
    bookmark->place = ++bookmarks->last_number;
}

void bookmarks_remove(struct bookmarks *bookmarks, const struct peer *peer, uint64_t capture_id)
{
    const struct bookmark *bookmark = bookmarks_find(bookmarks, peer, capture_id);
    if (bookmark)
        remove_from(list_of(bookmarks, capture_id), bookmark);
}

struct abandoned {
    struct capture *capture;
    uint64_t number;
};

static void drop_abandoned(void *argument)
{
    g_autofree struct abandoned *abandoned = argument;
    capture_drop_bookmark(abandoned->capture, abandoned->number);
    capture_release(abandoned->capture);
}

void bookmarks_forget_peer(struct bookmarks *bookmarks, const struct peer *peer)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, bookmarks->by_capture);
    for (void *id = NULL, *list = NULL; g_hash_table_iter_next(&iterator, &id, &list);) {
        const struct bookmark *bookmark = find_in(list, peer);
        if (!bookmark)
            continue;
        const struct capture_entry *entry =
            capture_list_find(bookmarks->captures, GPOINTER_TO_SIZE(id));
        if (entry) {
            struct abandoned abandoned = {capture_retain(entry->capture), bookmark->number};
            pool_run(peer->identity.pool, drop_abandoned, g_memdup2(&abandoned, sizeof abandoned));
        }
        remove_from(list, bookmark);
    }
}
