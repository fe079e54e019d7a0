#include "daemon/render/text_cache.h"

enum {
    /* A job that writes only a few samples would gain nothing from a table. */
    OFFERS_BEFORE_TABLE = 16,
    /* Longer text takes about as long to copy as to write again. */
    MAX_TEXT_SIZE = 2048,
};

G_STATIC_ASSERT(TEXT_CACHE_WORDS <= UINT16_MAX);

void text_cache_clear(struct text_cache *cache)
{
    g_free(cache->table);
    *cache = (struct text_cache){0};
}

static struct text_table *emptied(struct text_table *table)
{
    memset(table->index, 0, sizeof table->index);
    table->used = 1;
    return table;
}

void text_cache_add(struct text_cache *cache, struct text_key key, const char *start,
                    const char *end)
{
    size_t size = (size_t)(end - start);
    if (size > MAX_TEXT_SIZE || (!cache->table && ++cache->offered <= OFFERS_BEFORE_TABLE))
        return;
    if (!cache->table)
        cache->table = emptied(g_new(struct text_table, 1));
    struct text_table *table = cache->table;
    size_t padded_size = (size + TEXT_PIECE - 1) / TEXT_PIECE * TEXT_PIECE;
    size_t words = 1 + key.count + padded_size / sizeof(uint64_t);
    if (words > TEXT_CACHE_WORDS - table->used)
        emptied(table);

    uint64_t *entry = &table->words[table->used];
    entry[0] = (uint64_t)size << 32 | key.count;
    memcpy(&entry[1], key.words, key.count * sizeof *key.words);
    char *text = (char *)&entry[1 + key.count];
    memset(text + padded_size - TEXT_PIECE, 0, TEXT_PIECE);
    memcpy(text, start, size);

    /* If all the ways are taken, the last gives way. */
    uint16_t *ways = &table->index[text_key_hash(key)];
    size_t way = 0;
    while (way < TEXT_CACHE_WAYS - 1 && ways[way] != 0)
        way++;
    ways[way] = (uint16_t)table->used;
    table->used += words;
}
