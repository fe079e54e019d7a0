#include "client/web/reply_cache.h"

#include "client/base/compress.h"
#include "client/live/live.h"

enum {
    MAX_BYTES = 128 << 20,
    /* Twice the longest span that a page shows. */
    KEPT_SECONDS = 120,
};

struct cached_reply {
    unsigned number;
    char *question;
    GBytes *reply;
    double replaced_at; /* when a later reply to its question came; 0 until then */
};

struct reply_cache {
    GQueue kept; /* oldest first */
    size_t bytes;
    unsigned last_number;
};

static size_t size_of(const struct cached_reply *cached)
{
    return g_bytes_get_size(cached->reply) + strlen(cached->question);
}

static void forget(struct reply_cache *cache, GList *link)
{
    g_autofree struct cached_reply *cached = link->data;
    cache->bytes -= size_of(cached);
    g_bytes_unref(cached->reply);
    g_free(cached->question);
    g_queue_delete_link(&cache->kept, link);
}

/*
 * A page may outlive the server, so numbers start at random to keep it from matching a new
 * server's.
 */
struct reply_cache *reply_cache_new(void)
{
    struct reply_cache *cache = g_new0(struct reply_cache, 1);
    cache->last_number = (unsigned)g_random_int_range(0, INT32_MAX);
    return cache;
}

void reply_cache_free(struct reply_cache *cache)
{
    while (cache->kept.head)
        forget(cache, cache->kept.head);
    g_free(cache);
}

unsigned reply_cache_add(struct reply_cache *cache, const char *question, const char *reply)
{
    double now = live_now();
    for (GList *link = cache->kept.head, *next = NULL; link; link = next) {
        struct cached_reply *cached = link->data;
        next = link->next;
        if (cached->replaced_at == 0 && g_str_equal(cached->question, question))
            cached->replaced_at = now;
        if (cache->bytes > MAX_BYTES ||
            (cached->replaced_at > 0 && now - cached->replaced_at > KEPT_SECONDS))
            forget(cache, link);
    }
    struct cached_reply added = {++cache->last_number, g_strdup(question), compress_pack(reply), 0};
    cache->bytes += size_of(&added);
    g_queue_push_tail(&cache->kept, g_memdup2(&added, sizeof added));
    return added.number;
}

char *reply_cache_find(const struct reply_cache *cache, unsigned number)
{
    for (const GList *link = cache->kept.head; link; link = link->next) {
        const struct cached_reply *cached = link->data;
        if (cached->number == number)
            return compress_unpack(cached->reply);
    }
    return NULL;
}
