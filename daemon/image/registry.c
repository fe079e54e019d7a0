#include "daemon/image/registry.h"

#include "daemon/base/lock.h"

#include <string.h>

enum {
    MAX_COMPARISONS = 4, /* an image is compared with this many of the same hash */
    HASHED_BYTES = 4096,
    KEY_BYTES = 256, /* what a key costs, apart from its text */
};

struct shared {
    struct image *image;
    uint64_t size;
    guint hash;
    unsigned references;
    GHashTable *holders; /* of struct holder, by budget */
    GList link;          /* in the queue of images with its hash */
};

/* One user's references to an image. */
struct holder {
    unsigned references;
    GQueue keys;    /* each has one of those */
    bool is_cached; /* there are no others */
};

struct key {
    struct budget *user;
    char *text;
    struct image *image;
    GList link;        /* in `recent` */
    GList holder_link; /* among its holder's */
};

static struct mutex lock = MUTEX_OF(LOCK_IMAGE_REGISTRY);
static GHashTable *by_image;
static GHashTable *by_hash; /* to a queue, newest first */
static GHashTable *keys;
static GQueue recent = G_QUEUE_INIT; /* the least recently used is first */

static guint hash_key(const void *pointer)
{
    const struct key *key = pointer;
    return g_str_hash(key->text) ^ g_direct_hash(key->user);
}

static gboolean same_key(const void *left, const void *right)
{
    const struct key *a = left;
    const struct key *b = right;
    return a->user == b->user && strcmp(a->text, b->text) == 0;
}

__attribute__((constructor)) static void make_tables(void)
{
    by_image = g_hash_table_new(NULL, NULL);
    by_hash = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_queue_free);
    keys = g_hash_table_new(hash_key, same_key);
}

static guint hash_image(const struct image *image, uint64_t size)
{
    guint hash = (guint)size + (image->build_id ? g_str_hash(image->build_id) : 0);
    const struct segment *first = image->segments->len ? (void *)image->segments->data : NULL;
    for (uint64_t i = 0; first && i < first->size; i += first->size / HASHED_BYTES + 1)
        hash = hash * 33 + first->bytes[i];
    return hash;
}

/* NULL if the user has no reference. */
static struct holder *holder_of(const struct image *image, const struct budget *user)
{
    const struct shared *shared = g_hash_table_lookup(by_image, image);
    return g_hash_table_lookup(shared->holders, user);
}

static void count_if_cached(const struct shared *shared, struct holder *holder, struct budget *user)
{
    bool is_cached = holder->references > 0 && holder->references == holder->keys.length;
    for (struct budget *budget = user; budget && is_cached != holder->is_cached;
         budget = budget->overall)
        budget->cached_image_bytes += is_cached ? shared->size : -shared->size;
    holder->is_cached = is_cached;
}

/*
 * The image must have been charged to a user before their first reference. `key` is the one that
 * the reference is for, or NULL.
 */
static void hold(struct image *image, struct budget *user, struct key *key)
{
    struct shared *shared = g_hash_table_lookup(by_image, image);
    struct holder *holder = holder_of(image, user);
    if (!holder)
        g_hash_table_insert(shared->holders, user, holder = g_new0(struct holder, 1));
    shared->references++;
    holder->references++;
    if (key)
        g_queue_push_tail_link(&holder->keys, &key->holder_link);
    count_if_cached(shared, holder, user);
}

/* Freeing an image is slow, so it goes into `unused`, to be freed once the lock is released. */
static void unreference(struct shared *shared, GPtrArray *unused)
{
    if (--shared->references > 0)
        return;
    GQueue *alike = g_hash_table_lookup(by_hash, GUINT_TO_POINTER(shared->hash));
    g_queue_unlink(alike, &shared->link);
    if (g_queue_is_empty(alike))
        g_hash_table_remove(by_hash, GUINT_TO_POINTER(shared->hash));
    g_hash_table_remove(by_image, shared->image);
    g_ptr_array_add(unused, shared->image);
    g_hash_table_unref(shared->holders);
    g_free(shared);
}

static GPtrArray *new_unused(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)image_free);
}

static void let_go(struct image *image, struct budget *user, struct key *key, GPtrArray *unused)
{
    struct shared *shared = g_hash_table_lookup(by_image, image);
    struct holder *holder = holder_of(image, user);
    holder->references--;
    if (key)
        g_queue_unlink(&holder->keys, &key->holder_link);
    count_if_cached(shared, holder, user);
    if (holder->references == 0) {
        g_hash_table_remove(shared->holders, user);
        budget_give(user, RESOURCE_IMAGE_BYTES, shared->size);
    }
    unreference(shared, unused);
}

static uint64_t key_cost(const char *text)
{
    return KEY_BYTES + strlen(text);
}

static void drop_key(struct key *key, GPtrArray *unused)
{
    g_hash_table_remove(keys, key);
    g_queue_unlink(&recent, &key->link);
    budget_give(key->user, RESOURCE_IMAGE_BYTES, key_cost(key->text));
    let_go(key->image, key->user, key, unused);
    g_free(key->text);
    g_free(key);
}

/* How far past its own limit the bytes would take the budget. */
static uint64_t excess(const struct budget *budget, uint64_t bytes)
{
    uint64_t total = budget->used[RESOURCE_IMAGE_BYTES] + bytes;
    uint64_t limit = budget->limits[RESOURCE_IMAGE_BYTES];
    return total - MIN(total, limit);
}

/* The first key from `link` on that counts against the budget, which may be the overall one. */
static GList *next_key_of(const struct budget *budget, GList *link)
{
    for (; link; link = link->next) {
        const struct key *key = link->data;
        if (key->user == budget || key->user->overall == budget)
            break;
    }
    return link;
}

static void drop_cached_images(const struct budget *budget, uint64_t bytes, GPtrArray *unused)
{
    GList *link = recent.head;
    while (budget->cached_image_bytes > 0 && excess(budget, bytes) > 0 &&
           (link = next_key_of(budget, link))) {
        struct key *key = link->data;
        link = link->next;
        if (holder_of(key->image, key->user)->is_cached)
            drop_key(key, unused);
    }
}

/* The key of an image in use frees only its own few bytes, so none goes unless that is enough. */
static void drop_keys_if_enough(const struct budget *budget, uint64_t bytes, GPtrArray *unused)
{
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    uint64_t needed = excess(budget, bytes);
    uint64_t freed = 0;
    for (GList *link = recent.head; freed < needed && (link = next_key_of(budget, link));
         link = link->next) {
        struct key *key = link->data;
        g_ptr_array_add(chosen, key);
        freed += key_cost(key->text);
    }
    for (guint i = 0; freed >= needed && i < chosen->len; i++)
        drop_key(chosen->pdata[i], unused);
}

static bool make_room(const struct budget *budget, uint64_t bytes, GPtrArray *unused)
{
    if (bytes > budget->limits[RESOURCE_IMAGE_BYTES])
        return false;
    drop_cached_images(budget, bytes, unused);
    drop_keys_if_enough(budget, bytes, unused);
    return excess(budget, bytes) == 0;
}

/* Other users' keys are dropped only if it is the overall limit that is in the way. */
static bool take_bytes(struct budget *user, uint64_t bytes, GPtrArray *unused, GError **error)
{
    if (make_room(user, bytes, unused) && user->overall)
        make_room(user->overall, bytes, unused);
    return budget_take(user, RESOURCE_IMAGE_BYTES, bytes, error);
}

bool registry_take_bytes(struct budget *user, uint64_t bytes, GError **error)
{
    if (budget_take(user, RESOURCE_IMAGE_BYTES, bytes, NULL))
        return true;
    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    return take_bytes(user, bytes, unused, error);
}

/*
 * Lists images with this hash. Each gets a reference that belongs to no user, which the caller must
 * drop.
 */
static size_t list_alike(guint hash, struct shared **alike)
{
    WITH_MUTEX(&lock);
    GQueue *queue = g_hash_table_lookup(by_hash, GUINT_TO_POINTER(hash));
    size_t count = 0;
    for (GList *link = queue ? queue->head : NULL; link && count < MAX_COMPARISONS;
         link = link->next) {
        alike[count] = link->data;
        alike[count++]->references++;
    }
    return count;
}

static struct shared *enter(struct image *image, uint64_t size, guint hash)
{
    struct shared *shared = g_new(struct shared, 1);
    *shared = (struct shared){
        image, size, hash, 1, g_hash_table_new_full(NULL, NULL, NULL, g_free), {.data = shared}};
    GQueue *alike = g_hash_table_lookup(by_hash, GUINT_TO_POINTER(hash));
    if (!alike)
        g_hash_table_insert(by_hash, GUINT_TO_POINTER(hash), alike = g_queue_new());
    g_queue_push_head_link(alike, &shared->link);
    g_hash_table_insert(by_image, image, shared);
    return shared;
}

struct image *registry_share(struct image *image, struct budget *user, GError **error)
{
    uint64_t size = image_size(image);
    guint hash = hash_image(image, size);
    struct shared *alike[MAX_COMPARISONS + 1];
    size_t count = list_alike(hash, alike);
    size_t match = 0;
    while (match < count && !image_equal(image, alike[match]->image))
        match++;

    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    if (match == count)
        alike[count++] = enter(image, size, hash);
    else
        g_ptr_array_add(unused, image);
    struct shared *shared = alike[match];
    bool is_charged =
        holder_of(shared->image, user) || take_bytes(user, shared->size, unused, error);
    if (is_charged)
        hold(shared->image, user, NULL);
    image = is_charged ? shared->image : NULL;
    for (size_t i = 0; i < count; i++)
        unreference(alike[i], unused);
    return image;
}

struct image *registry_retain(struct image *image, struct budget *user)
{
    WITH_MUTEX(&lock);
    hold(image, user, NULL);
    return image;
}

struct image *registry_retain_for(struct image *image, struct budget *user, GError **error)
{
    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    const struct shared *shared = g_hash_table_lookup(by_image, image);
    if (!holder_of(image, user) && !take_bytes(user, shared->size, unused, error))
        return NULL;
    hold(image, user, NULL);
    return image;
}

void registry_release(struct image *image, struct budget *user)
{
    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    let_go(image, user, NULL, unused);
}

void registry_discard(struct image *image, struct budget *user)
{
    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    struct holder *holder = holder_of(image, user);
    while (holder->references == holder->keys.length + 1 && holder->keys.head)
        drop_key(holder->keys.head->data, unused);
    let_go(image, user, NULL, unused);
}

struct image_cost registry_cost(struct image *image, struct budget *user)
{
    WITH_MUTEX(&lock);
    const struct shared *shared = g_hash_table_lookup(by_image, image);
    const struct holder *holder = holder_of(image, user);
    return (struct image_cost){shared->size, block_cache_charge(&image->blocks, user),
                               holder->references - holder->keys.length};
}

static struct key *find_key(struct budget *user, const char *text)
{
    return g_hash_table_lookup(keys, &(struct key){.user = user, .text = (char *)text});
}

void registry_remember(struct image *image, struct budget *user, const char *key)
{
    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    struct key *entry = find_key(user, key);
    if (entry)
        drop_key(entry, unused);
    if (!take_bytes(user, key_cost(key), unused, NULL))
        return;
    entry = g_new(struct key, 1);
    *entry = (struct key){user, g_strdup(key), image, {.data = entry}, {.data = entry}};
    hold(image, user, entry);
    g_hash_table_add(keys, entry);
    g_queue_push_tail_link(&recent, &entry->link);
}

struct image *registry_recall(struct budget *user, const char *key)
{
    WITH_MUTEX(&lock);
    struct key *entry = find_key(user, key);
    if (!entry)
        return NULL;
    g_queue_unlink(&recent, &entry->link);
    g_queue_push_tail_link(&recent, &entry->link);
    hold(entry->image, user, NULL);
    return entry->image;
}

static bool cache_crowds_blocks(const struct budget *user)
{
    return user->cached_image_bytes > 0 && budget_is_half_spent(user, RESOURCE_BLOCK_BYTES);
}

static struct key *oldest_cached(const struct budget *user)
{
    for (GList *link = recent.head; link; link = link->next) {
        struct key *key = link->data;
        if (key->user == user && holder_of(key->image, user)->is_cached)
            return key;
    }
    return NULL;
}

void registry_make_room_for_blocks(struct budget *user)
{
    while (cache_crowds_blocks(user)) {
        g_autoptr(GPtrArray) unused = new_unused();
        WITH_MUTEX(&lock);
        struct key *key = oldest_cached(user);
        if (key)
            drop_key(key, unused);
    }
}

void registry_forget_keys(void)
{
    g_autoptr(GPtrArray) unused = new_unused();
    WITH_MUTEX(&lock);
    while (recent.head)
        drop_key(recent.head->data, unused);
}
