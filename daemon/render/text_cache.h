/*
 * Keeps the text that was written for a key, since a thread passes the same places again and again.
 * A key is a few words. The cache has a fixed size, and forgets everything when it is full.
 * One thread at a time may use it.
 */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

enum {
    TEXT_PIECE = 64,
    TEXT_CACHE_INDEX_BITS = 12,
    TEXT_CACHE_WAYS = 4,
    TEXT_CACHE_WORDS = 32 << 10,
};

/*
 * Text that is followed by zeros, up to a multiple of TEXT_PIECE bytes. Those are copied with it,
 * perhaps to where a client can read them, so nothing else may be there.
 */
struct padded_text {
    const char *bytes;
    size_t size; /* not 0 */
};

/* Writes at a cursor that has TEXT_PIECE bytes to spare. Whole pieces need no call of memcpy(). */
static inline char *padded_text_put(char *at, struct padded_text text)
{
    size_t done = 0;
    do {
        memcpy(at + done, text.bytes + done, TEXT_PIECE);
        done += TEXT_PIECE;
    } while (done < text.size);
    return at + text.size;
}

struct text_key {
    const uint64_t *words;
    uint32_t count;
};

/* The key that an array holds. */
#define TEXT_KEY(array) ((struct text_key){array, G_N_ELEMENTS(array)})

struct text_table {
    /* Where entries start in `words`, or 0. A key is in one of the ways that follow its hash. */
    uint16_t index[(1 << TEXT_CACHE_INDEX_BITS) + TEXT_CACHE_WAYS];
    size_t used;
    /* An entry is its text's size and its key's count in one word, then the key, then the text. */
    uint64_t words[TEXT_CACHE_WORDS];
};

/* Empty when zeroed. All is private. */
struct text_cache {
    struct text_table *table; /* NULL until enough has been offered to be worth it */
    unsigned offered;
};

void text_cache_clear(struct text_cache *cache);

/* Offers the text from `start` to `end`, which is not empty. The cache need not keep it. */
void text_cache_add(struct text_cache *cache, struct text_key key, const char *start,
                    const char *end);

/* Only the first two words count, so they should be those that vary most. */
static inline size_t text_key_hash(struct text_key key)
{
    return (key.words[0] * 0x9e3779b97f4a7c15 + key.words[1] * 0xc2b2ae3d27d4eb4f) >>
           (64 - TEXT_CACHE_INDEX_BITS);
}

/* The text, which lasts until more is added; or else its `bytes` are NULL. */
static inline __attribute__((always_inline)) struct padded_text
text_cache_find(const struct text_cache *cache, struct text_key key)
{
    const struct text_table *table = cache->table;
    if (G_UNLIKELY(!table))
        return (struct padded_text){0};
    const uint16_t *ways = &table->index[text_key_hash(key)];
    for (size_t way = 0; way < TEXT_CACHE_WAYS && ways[way] != 0; way++) {
        const uint64_t *entry = &table->words[ways[way]];
        if (G_UNLIKELY((uint32_t)entry[0] != key.count))
            continue;
        uint64_t difference = 0;
#pragma GCC unroll 16
        for (size_t i = 0; i < key.count; i++)
            difference |= entry[1 + i] ^ key.words[i];
        if (G_LIKELY(difference == 0))
            return (struct padded_text){(const char *)&entry[1 + key.count], entry[0] >> 32};
    }
    return (struct padded_text){0};
}
