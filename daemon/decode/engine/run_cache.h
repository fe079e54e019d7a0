/*
 * Remembers runs. A run is the blocks that a few bytes of trace lead through, from a given start.
 * Following links from block to block costs a cache miss for each; finding a run costs one for all.
 *
 * The bytes are up to four packets of one byte each, which hold only decisions. The protocol
 * supplies a table that gives the decisions of each such byte, and has 0 for the others, and for
 * byte 0.
 *
 * Each thread of the daemon has a cache of its own, which only it may use.
 */
#pragma once

#include "daemon/decode/engine/block_scanner.h"
#include "daemon/flow/flow.h"

enum {
    RUN_MAX_BLOCKS = 11,
    RUN_CACHE_BITS = 12,
    RUN_CACHE_RANGES = 64,
};

struct run_key {
    uint64_t start; /* see run_start() */
    uint64_t trace; /* the range's tag in the upper half; up to four packets in the lower */
};

static inline uint64_t run_start(uint64_t offset, uint32_t variant)
{
    return offset << VARIANT_NATURAL_BITS | variant;
}

/* Two cache lines. */
struct cached_run {
    struct run_key key;
    const struct block *next; /* NULL if it ends in a taken indirect branch */
    uint64_t next_start;
    uint16_t instructions;
    uint8_t branches;
    uint8_t count;
    uint8_t packets; /* how many of its key's packets it covers */
    flow_word words[RUN_MAX_BLOCKS];
};

struct tagged_range {
    const uint32_t *decisions;
    const struct image *image;
    uint64_t first_offset;
    uint64_t size;
    uint32_t epoch; /* see block_cache_epoch */
    uint32_t tag;
};

struct run_cache {
    struct cached_run runs[1 << RUN_CACHE_BITS];
    struct tagged_range ranges[RUN_CACHE_RANGES];
    uint32_t last_tag;
};

/* The calling thread's cache, which lasts until the thread ends. Call it once for each flow. */
struct run_cache *run_cache_get(void);

/*
 * A number, never 0, that stands for the range's code and the table in this cache's keys. No other
 * code or table gets the same one.
 */
uint32_t run_cache_tag(struct run_cache *cache, const struct mapped_range *range,
                       const uint32_t decisions[256]);

static inline struct cached_run *run_cache_slot(struct run_cache *cache, struct run_key key)
{
    uint64_t mixed = (key.start << 21) + key.trace + (key.trace >> 32);
    return &cache->runs[mixed * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RUN_CACHE_BITS)];
}

static inline bool run_has_key(const struct cached_run *run, struct run_key key)
{
    return run->key.start == key.start && run->key.trace == key.trace;
}

/* Fails, and changes nothing, unless the first packet's blocks are all linked and in the range. */
bool run_cache_fill(struct cached_run *slot, struct run_key key, const struct block *first,
                    const struct mapped_range *range, const uint32_t decisions[256]);
