#include "daemon/names/memo.h"

#include "daemon/base/lock.h"

#include <string.h>

enum {
    SHARD_BITS = 4,
    SHARD_BYTES = 4 << 20, /* a shard that is full is emptied */
    ENTRY_OVERHEAD = 32,
};

struct entry {
    struct memo_key key;
    size_t length;
    char text[];
};

static struct shard {
    struct rwlock lock;
    GHashTable *entries;
    size_t bytes;
} __attribute__((aligned(64))) shards[1 << SHARD_BITS] = {
    [0 ...(1 << SHARD_BITS) - 1].lock = {PTHREAD_RWLOCK_INITIALIZER, LOCK_MEMO},
};

static guint hash_key(const void *pointer)
{
    const struct memo_key *key = pointer;
    uint64_t mixed = (key->subject * UINT64_C(0xd6e8feb86659fd93) + key->place) * 8 + key->form;
    return (guint)(mixed * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static gboolean same_key(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct memo_key)) == 0;
}

static struct shard *shard_of(const struct memo_key *key)
{
    return &shards[hash_key(key) >> (32 - SHARD_BITS)];
}

bool memo_recall(struct memo_key key, GString *text)
{
    struct shard *shard = shard_of(&key);
    WITH_READ_LOCK(&shard->lock);
    const struct entry *entry = shard->entries ? g_hash_table_lookup(shard->entries, &key) : NULL;
    if (entry)
        g_string_append_len(text, entry->text, (gssize)entry->length);
    return entry;
}

void memo_keep(struct memo_key key, const char *text)
{
    memo_keep_bytes(key, text, strlen(text));
}

void memo_keep_bytes(struct memo_key key, const char *bytes, size_t length)
{
    struct entry *entry = g_malloc(sizeof *entry + length);
    *entry = (struct entry){key, length};
    memcpy(entry->text, bytes, length);
    struct shard *shard = shard_of(&key);
    WITH_WRITE_LOCK(&shard->lock);
    if (!shard->entries)
        shard->entries = g_hash_table_new_full(hash_key, same_key, g_free, NULL);
    if (shard->bytes > SHARD_BYTES) {
        g_hash_table_remove_all(shard->entries);
        shard->bytes = 0;
    }
    shard->bytes += sizeof *entry + length + ENTRY_OVERHEAD;
    g_hash_table_add(shard->entries, entry);
}
