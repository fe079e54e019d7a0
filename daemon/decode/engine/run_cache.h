/*
 * Remembers which runs a few decisions lead through, from a given address. Following code block by
 * block costs a cache miss for each block; a lookup here costs one for all of them.
 *
 * Each thread of the daemon has a cache of its own, which only it may use. Its keys have offsets
 * and not addresses, so all processes that map a file share its entries.
 */
#pragma once

#include "daemon/decode/engine/batch.h"

enum {
    RUN_CACHE_MAX_DECISIONS = 16,
    RUN_CACHE_MAX_WORDS = 4,
    RUN_CACHE_MAX_CALLS = 2, /* only where calls are listed */
    RUN_CACHE_TAGS = 1024,
};

/*
 * From its lowest bit, a key has:
 *
 *   31 bits  where it starts, as a batch's target less the start of its range
 *   17 bits  the decisions, the oldest first, and a set bit to mark their end
 *    2 bits  the batch's first mode
 *   14 bits  the range's tag
 */
enum {
    RUN_KEY_DECISIONS_SHIFT = 31,
    RUN_KEY_MODE_SHIFT = RUN_KEY_DECISIONS_SHIFT + RUN_CACHE_MAX_DECISIONS + 1,
    RUN_KEY_TAG_SHIFT = RUN_KEY_MODE_SHIFT + 2,
    RUN_KEY_TAG_BITS = 64 - RUN_KEY_TAG_SHIFT,
};

enum run_ending {
    ENDS_IN_CODE,
    ENDS_IN_BRANCH, /* a taken indirect one */
    ENDS_IN_CALL,   /* likewise */
    ENDS_EARLY = 4, /* added to one of those if some of the key's decisions are not covered */
};

/*
 * It fills a cache line. Its addresses are as targets of the batch, less the one where it starts.
 */
struct cached_runs {
    uint64_t key;
    uint64_t counts; /* instructions in the lower half, and taken branches in the upper */
    int32_t next;    /* the address that follows; or else the one after the branch */
    uint8_t word_count;
    uint8_t decision_count; /* how many of its key's it covers */
    uint8_t ending;
    uint8_t call_count;
    int32_t returns[RUN_CACHE_MAX_CALLS]; /* of its direct calls, for a unit with a return stack */
    flow_word words[RUN_CACHE_MAX_WORDS];
};

/* All that the runs in a range depend on. */
struct tagged_range {
    uint64_t image; /* its serial */
    uint64_t first_offset;
    uint64_t size;
    bool is_odd; /* its start is, which changes what bit 0 of a key means */
    bool waits_are_traced;
    bool lists_calls;
    uint32_t tag;
};

struct run_cache {
    struct cached_runs *entries;
    size_t mask; /* of offsets in bytes, which spares a lookup one shift */
    uint32_t last_tag;

    /* The rest is private. */
    uint32_t evictions; /* since it last grew */
    struct tagged_range ranges[RUN_CACHE_TAGS];
};

/* The calling thread's cache, which lasts until the thread ends. This may move its entries. */
struct run_cache *run_cache_get(void);

/* A number, never 0, that stands for the range's code in this cache's keys. */
uint32_t run_cache_tag(struct run_cache *cache, const struct mapped_range *range,
                       const struct follower_setup *setup);

/* Keys have only the low bits of a tag, so the cache starts afresh whenever those come round. */
static inline bool run_cache_knows_tag(const struct run_cache *cache, uint32_t tag)
{
    return tag != 0 && (tag ^ cache->last_tag) >> RUN_KEY_TAG_BITS == 0;
}

static inline struct cached_runs *run_cache_slot(struct cached_runs *entries, size_t mask,
                                                 uint64_t key)
{
    return (struct cached_runs *)((char *)entries +
                                  (key * UINT64_C(0x9e3779b97f4a7c15) >> 41 & mask));
}

/* What is being followed. */
struct run_source {
    const struct batch *batch;
    const struct mapped_range *range;
    const struct follower_setup *setup;
};

/*
 * Follows the code, and puts what it finds in the slot. Fails, and changes nothing, if the first
 * decision needs the follower, as it does if the code is missing or does not fit.
 */
bool run_cache_fill(struct run_cache *cache, struct cached_runs *slot, uint64_t key,
                    const struct run_source *source);
