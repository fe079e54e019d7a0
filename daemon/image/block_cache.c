#include "daemon/image/block_cache.h"

#include <string.h>

enum {
    /* A block can begin only a few runs of this length, so those need no limit. */
    SHORT_RUN_BLOCKS = 4,
    MAX_LONG_RUNS_PER_BLOCK = 128,
    /* Workers check for room without a lock, so each may take a few numbers past the limit. */
    MAX_RUNS = (1 << RUN_NUMBER_BITS) - (1 << 20),
};

struct charge {
    struct budget *budget;
    size_t bytes;
};

struct numbering run_numbers;
uint8_t run_taken_branches[2 << RUN_NUMBER_BITS];
_Atomic uint64_t run_numbers_freed;
static struct mutex numbers_lock = {PTHREAD_MUTEX_INITIALIZER, LOCK_RUN_NUMBERS};
static atomic_uint run_count;

static uint64_t hash_block(const void *item)
{
    const struct block *block = item;
    return block_cache_hash((struct block_key){block->offset, block->variant});
}

static uint64_t hash_path(const struct run_path *path)
{
    return shared_set_mix(path->taken * RUN_MAX_BLOCKS + path->count, (uintptr_t)path->blocks[0]);
}

static uint64_t hash_run(const void *item)
{
    const struct run *run = item;
    return hash_path(&(struct run_path){run->blocks, run->count, run->taken});
}

static bool run_has_path(const void *item, const void *wanted)
{
    const struct run *run = item;
    const struct run_path *path = wanted;
    if (run->count != path->count || run->taken != path->taken)
        return false;
    bool is_same = true;
    for (unsigned i = 0; i < path->count; i++)
        is_same &= run->blocks[i] == path->blocks[i];
    return is_same;
}

void block_cache_init(struct block_cache *cache)
{
    shared_set_init(&cache->blocks, hash_block);
    shared_set_init(&cache->runs, hash_run);
    cache->lock = MUTEX_OF(LOCK_BLOCK_CACHE);
    cache->memory = (struct arena){0};
    cache->charges = g_array_new(false, false, sizeof(struct charge));
}

static void free_number(uint32_t number)
{
    WITH_MUTEX(&numbers_lock);
    run_numbers_freed++;
    numbering_remove(&run_numbers, number);
    run_count--;
}

static void free_number_of_run(const void *run)
{
    free_number(((const struct run *)run)->number);
}

static void free_numbers_of_block(const void *item)
{
    const struct block *block = item;
    free_number(block->number);
    if (block->first_run)
        free_number_of_run(block->first_run);
}

void block_cache_clear(struct block_cache *cache)
{
    for (guint i = 0; i < cache->charges->len; i++) {
        struct charge charge = g_array_index(cache->charges, struct charge, i);
        budget_give(charge.budget, RESOURCE_BLOCK_BYTES, charge.bytes);
    }
    g_array_unref(cache->charges);
    shared_set_clear(&cache->blocks, free_numbers_of_block);
    shared_set_clear(&cache->runs, free_number_of_run);
    arena_clear(&cache->memory);
}

size_t block_cache_charge(struct block_cache *cache, const struct budget *budget)
{
    WITH_MUTEX(&cache->lock);
    for (guint i = 0; i < cache->charges->len; i++) {
        if (g_array_index(cache->charges, struct charge, i).budget == budget)
            return g_array_index(cache->charges, struct charge, i).bytes;
    }
    return 0;
}

bool block_cache_has_room(const struct budget *budget)
{
    return !budget_is_spent(budget, RESOURCE_BLOCK_BYTES) && run_count < MAX_RUNS;
}

static void *take_memory(struct block_cache *cache, size_t size, struct budget *budget)
{
    guint index = 0;
    while (index < cache->charges->len &&
           g_array_index(cache->charges, struct charge, index).budget != budget)
        index++;
    if (index == cache->charges->len)
        g_array_append_vals(cache->charges, &(struct charge){budget, 0}, 1);
    size_t cost = size + SHARED_SET_BYTES_PER_ITEM;
    g_array_index(cache->charges, struct charge, index).bytes += cost;
    budget_charge(budget, RESOURCE_BLOCK_BYTES, cost);
    return arena_take(&cache->memory, size);
}

static size_t run_size(unsigned blocks, unsigned taken)
{
    return sizeof(struct run) + blocks * sizeof(struct block *) +
           (size_t)__builtin_popcount(taken) * sizeof(struct run_branch);
}

static enum block_effect effect_of(const struct block *block)
{
    if (block->kind == BLOCK_CALL)
        return block->indirect || block->target != block->size ? BLOCK_PUSHES : BLOCK_STAYS;
    if (block->kind == BLOCK_RETURN)
        return block->switches_stack ? BLOCK_LEAVES_STACK : BLOCK_POPS;
    return block->kind == BLOCK_EXCEPTION_RETURN ? BLOCK_LEAVES_STACK : BLOCK_STAYS;
}

static void make_run(struct run *run, struct run_path path)
{
    *run = (struct run){.taken = (uint16_t)path.taken, .count = (uint8_t)path.count};
    unsigned instructions = 0;
    for (unsigned i = 0; i < path.count; i++) {
        run->blocks[i] = path.blocks[i];
        run->ends[i] = (uint8_t)(instructions += path.blocks[i]->instructions);
    }
    run->offset = path.blocks[0]->offset;
    run->last = (int32_t)(block_last_offset(run_last_block(run)) - run->offset);
    for (unsigned rest = path.taken; rest != 0; rest &= rest - 1) {
        const struct block *const *pair = path.blocks + __builtin_ctz(rest);
        ((struct run_branch *)run_branches(run))[run->branches++] =
            (struct run_branch){(int32_t)(block_last_offset(pair[0]) - run->offset),
                                (int32_t)(pair[1]->offset - run->offset)};
    }
    run->reported = (uint8_t)(run->count - (run_last_block(run)->kind == BLOCK_PLAIN));
    WITH_MUTEX(&numbers_lock);
    run->number = numbering_add(&run_numbers, run);
    run_taken_branches[(size_t)run->number << 1] = run->branches;
    run_taken_branches[(size_t)run->number << 1 | 1] = run->branches + 1;
    run_count++;
}

const struct block *block_cache_add(struct block_cache *cache, const struct block *block,
                                    const uint16_t *starts, struct budget *budget)
{
    WITH_MUTEX(&cache->lock);
    const struct block *earlier = block_cache_find(cache, block->offset, block->variant);
    if (earlier)
        return earlier;
    /* The block follows its own run, which is how flow refers to it. */
    size_t starts_size = block->mixed_sizes ? block->instructions * sizeof *starts : 0;
    struct run *alone = take_memory(cache, run_size(1, 0) + sizeof *block + starts_size, budget);
    struct block *added = (struct block *)run_only_block(alone);
    memcpy(added, block, sizeof *block);
    memcpy(added->starts, starts, starts_size);
    make_run(alone, (struct run_path){&(const struct block *){added}, 1, 0});
    added->first_run = NULL;
    added->effect = (uint8_t)effect_of(added);
    added->number = alone->number;
    shared_set_add(&cache->blocks, added);
    return added;
}

static bool are_alike(const struct block *a, const struct block *b)
{
    return a->size == b->size && a->kind == b->kind && a->indirect == b->indirect &&
           a->conditional == b->conditional && a->may_be_return == b->may_be_return &&
           a->is_plain_return == b->is_plain_return && a->switches_stack == b->switches_stack &&
           a->mode == b->mode && a->target_mode == b->target_mode && a->target == b->target &&
           a->symbol == b->symbol && a->function == b->function;
}

const struct block *block_cache_add_alike(struct block_cache *cache, const struct block *block,
                                          struct budget *budget)
{
    struct block wanted = *block;
    wanted.variant = (uint32_t)shared_set_mix((uint64_t)block->target, (uintptr_t)block->function);
    for (;; wanted.variant++) {
        const struct block *found = block_cache_add(cache, &wanted, &(uint16_t){0}, budget);
        if (are_alike(found, block))
            return found;
    }
}

/* Most blocks begin only one longer run. They keep it themselves, which spares a cache miss. */
static const struct run *find_run(const struct block_cache *cache, const struct run_path *path)
{
    const struct run *first = path->blocks[0]->first_run;
    return !first || run_has_path(first, path)
               ? first
               : shared_set_find(&cache->runs, hash_path(path), run_has_path, path);
}

static const struct run *add_run(struct block_cache *cache, struct run_path path,
                                 struct budget *budget)
{
    WITH_MUTEX(&cache->lock);
    const struct run *earlier = find_run(cache, &path);
    if (earlier)
        return earlier;
    struct run *run = take_memory(cache, run_size(path.count, path.taken), budget);
    make_run(run, path);
    struct block *first = (struct block *)path.blocks[0];
    if (first->first_run)
        shared_set_add(&cache->runs, run);
    else
        atomic_store_explicit(&first->first_run, run, memory_order_release);
    if (path.count > SHORT_RUN_BLOCKS)
        first->long_runs++;
    return run;
}

const struct run *block_cache_run(struct block_cache *cache, struct run_path path,
                                  struct budget *budget)
{
    if (path.count == 1)
        return run_of_block(path.blocks[0]);
    return find_run(cache, &path) ?: add_run(cache, path, budget);
}

static bool may_add_run(const struct run_path *path, const struct budget *budget)
{
    return (path->count <= SHORT_RUN_BLOCKS ||
            path->blocks[0]->long_runs < MAX_LONG_RUNS_PER_BLOCK) &&
           !budget_is_half_spent(budget, RESOURCE_BLOCK_BYTES) && run_count < MAX_RUNS / 2;
}

const struct run *block_cache_longest_run(struct block_cache *cache, struct run_path path,
                                          struct budget *budget)
{
    while (path.count > 1) {
        const struct run *run = find_run(cache, &path);
        if (run || may_add_run(&path, budget))
            return run ?: add_run(cache, path, budget);
        path.count = path.count > SHORT_RUN_BLOCKS ? SHORT_RUN_BLOCKS : 1;
        path.taken &= (1U << (path.count - 1)) - 1;
    }
    return run_of_block(path.blocks[0]);
}
