/*
 * An image's blocks, by offset and variant, and the runs that have led through them. Any thread may
 * call; finding takes no lock. Both count against a budget for as long as the cache lasts.
 */
#pragma once

#include "daemon/base/arena.h"
#include "daemon/base/budget.h"
#include "daemon/base/lock.h"
#include "daemon/base/shared_set.h"
#include "daemon/image/run.h"

struct block_cache {
    struct shared_set blocks;
    struct shared_set runs; /* of several blocks, other than those in a `first_run` */
    struct mutex lock;      /* for adding, and for the rest */
    struct arena memory;
    GArray *charges; /* what each budget has been charged */
};

void block_cache_init(struct block_cache *cache);
void block_cache_clear(struct block_cache *cache);

/* How many bytes the budget has been charged for it. */
size_t block_cache_charge(struct block_cache *cache, const struct budget *budget);

/* Whether another block may be added. */
bool block_cache_has_room(const struct budget *budget);

/*
 * Adds a copy of the block, with `starts` if it has mixed sizes. Returns that, or the equal one
 * that another thread added first.
 */
const struct block *block_cache_add(struct block_cache *cache, const struct block *block,
                                    const uint16_t *starts, struct budget *budget);

/*
 * The same, for a cache of single instructions that belongs to no image. It finds a block by all
 * its fields, so `variant` must be 0.
 */
const struct block *block_cache_add_alike(struct block_cache *cache, const struct block *block,
                                          struct budget *budget);

/* The blocks of a run, as in struct run. */
struct run_path {
    const struct block *const *blocks;
    unsigned count;
    unsigned taken;
};

/* Finds or adds the run, whose blocks must be the cache's own. */
const struct run *block_cache_run(struct block_cache *cache, struct run_path path,
                                  struct budget *budget);

/*
 * The same, but the result may cover only the first few blocks, or only one. Code has far more
 * paths than blocks, so new runs are refused while they would crowd out blocks.
 */
const struct run *block_cache_longest_run(struct block_cache *cache, struct run_path path,
                                          struct budget *budget);

struct block_key {
    uint64_t offset;
    uint32_t variant;
};

/* Code that runs together lies together. */
static inline uint64_t block_cache_hash(struct block_key key)
{
    return shared_set_near(key.offset / 8, shared_set_mix(key.variant, key.offset));
}

static inline bool block_cache_matches(const void *item, const void *wanted)
{
    const struct block *block = item;
    const struct block_key *key = wanted;
    return block->offset == key->offset && block->variant == key->variant;
}

static inline const struct block *block_cache_find(struct block_cache *cache, uint64_t offset,
                                                   uint32_t variant)
{
    struct block_key key = {offset, variant};
    return shared_set_find(&cache->blocks, block_cache_hash(key), block_cache_matches, &key);
}
