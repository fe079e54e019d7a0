#include "daemon/decode/engine/run_cache.h"

#include "daemon/base/hot_loop.h"
#include "daemon/decode/engine/block_scanner.h"

#include <string.h>

enum {
    /* Fresh memory is slow to touch, so the cache grows only for code that needs it. */
    FIRST_BITS = 12,
    GROWTH_BITS = 2,
    MOST_BITS = 16,
    MAX_BLOCKS = RUN_CACHE_MAX_DECISIONS + RUN_CACHE_MAX_WORDS,
    PREFETCHED_LINES = 6,
};

G_STATIC_ASSERT(INSTRUCTION_SET_COUNT <= 1 << (RUN_KEY_TAG_SHIFT - RUN_KEY_MODE_SHIFT));
G_STATIC_ASSERT(IMAGE_MAX_CODE <= UINT64_C(1) << RUN_KEY_DECISIONS_SHIFT);
G_STATIC_ASSERT(sizeof(struct cached_runs) == CACHE_LINE);

static size_t size_of(const struct run_cache *cache)
{
    return cache->mask / sizeof *cache->entries + 1;
}

static void make_entries(struct run_cache *cache, size_t count)
{
    cache->mask = (count - 1) * sizeof *cache->entries;
    cache->entries = g_aligned_alloc0(size_of(cache), sizeof *cache->entries, CACHE_LINE);
    cache->evictions = 0;
}

static void grow(struct run_cache *cache)
{
    struct cached_runs *old = cache->entries;
    size_t old_size = size_of(cache);
    make_entries(cache, old_size << GROWTH_BITS);
    for (size_t i = 0; i < old_size; i++)
        *run_cache_slot(cache->entries, cache->mask, old[i].key) = old[i];
    g_aligned_free(old);
}

static void free_cache(void *cache)
{
    g_aligned_free(((struct run_cache *)cache)->entries);
    g_free(cache);
}

struct run_cache *run_cache_get(void)
{
    static GPrivate own = G_PRIVATE_INIT(free_cache);
    struct run_cache *cache = g_private_get(&own);
    if (G_UNLIKELY(!cache)) {
        cache = g_new0(struct run_cache, 1);
        make_entries(cache, 1 << FIRST_BITS);
        g_private_set(&own, cache);
    }
    if (G_UNLIKELY(cache->evictions > size_of(cache) && size_of(cache) < 1 << MOST_BITS))
        grow(cache);
    return cache;
}

uint32_t run_cache_tag(struct run_cache *cache, const struct mapped_range *range,
                       const struct follower_setup *setup)
{
    struct tagged_range wanted = {
        .image = range->image->serial,
        .first_offset = range->start - range->bias,
        .size = range->size,
        .is_odd = range->start & 1,
        .waits_are_traced = setup->waits_are_traced,
        .lists_calls = setup->return_stack_size > 0,
    };
    size_t first = shared_set_first_slot(shared_set_mix(wanted.image, wanted.first_offset));
    struct tagged_range *oldest = &cache->ranges[first % RUN_CACHE_TAGS];
    for (size_t slot = first; slot < first + 4; slot++) {
        struct tagged_range *known = &cache->ranges[slot % RUN_CACHE_TAGS];
        if (known->image == wanted.image && known->first_offset == wanted.first_offset &&
            known->size == wanted.size && known->is_odd == wanted.is_odd &&
            known->waits_are_traced == wanted.waits_are_traced &&
            known->lists_calls == wanted.lists_calls)
            return known->tag;
        oldest = known->tag < oldest->tag ? known : oldest;
    }
    if (++cache->last_tag % (1 << RUN_KEY_TAG_BITS) == 0) {
        memset(cache->entries, 0, size_of(cache) * sizeof *cache->entries);
        memset(cache->ranges, 0, sizeof cache->ranges);
        cache->last_tag++;
    }
    wanted.tag = cache->last_tag;
    *oldest = wanted;
    return wanted.tag;
}

/* The blocks that some decisions lead through. */
struct trail {
    const struct block *blocks[MAX_BLOCKS];
    unsigned count;
    unsigned taken; /* a bit for each */
};

static uint64_t offset_after(const struct block *block, bool taken)
{
    return block->offset + (taken && !block->indirect ? (uint64_t)block->target : block->size);
}

static bool is_within(const struct mapped_range *range, const struct block *block)
{
    return mapped_range_holds(range, block->offset + range->bias) &&
           mapped_range_holds(range, block->offset + range->bias + block->size - 1);
}

/* NULL unless a whole natural block is there. */
static const struct block *block_at(const struct mapped_range *range, uint64_t offset,
                                    enum instruction_set mode, bool waits_are_traced)
{
    const struct block *block =
        mapped_range_holds(range, offset + range->bias)
            ? block_scanner_natural(range, offset + range->bias, mode, waits_are_traced)
            : NULL;
    return block && block->variant == block_scanner_natural_variant(mode, waits_are_traced) ? block
                                                                                            : NULL;
}

static const struct block *block_after(const struct mapped_range *range, const struct block *block,
                                       bool taken, bool waits_are_traced)
{
    _Atomic(const struct block *) *link = &((struct block *)block)->next[taken];
    const struct block *next = atomic_load_explicit(link, memory_order_acquire);
    if (next)
        return is_within(range, next) ? next : NULL;
    next = block_at(range, offset_after(block, taken), block->mode, waits_are_traced);
    if (next)
        atomic_store_explicit(link, next, memory_order_release);
    return next;
}

static void find_trail(struct trail *trail, struct code_address start, uint32_t decisions,
                       const struct run_source *source)
{
    const struct mapped_range *range = source->range;
    const struct follower_setup *setup = source->setup;
    const struct block *block = decisions > 1 ? block_at(range, start.address - range->bias,
                                                         start.mode, setup->waits_are_traced)
                                              : NULL;
    unsigned calls = 0;
    /* Blocks lie in the order in which they first ran, so these are likely to be the next few. */
    for (size_t line = 1; block && line <= PREFETCHED_LINES; line++)
        __builtin_prefetch((const char *)block + CACHE_LINE * line);
    trail->count = trail->taken = 0;
    while (block && !block->is_undefined && trail->count < MAX_BLOCKS) {
        bool taken = decisions & block->is_branch;
        if (!(taken || block->may_fall_through))
            return;
        trail->taken |= taken ? 1U << trail->count : 0;
        trail->blocks[trail->count++] = block;
        decisions >>= block->kind != BLOCK_PLAIN;
        calls += taken && block->kind == BLOCK_CALL;
        if (decisions == 1 || (taken && (block->indirect || block->target_mode != block->mode)) ||
            (setup->return_stack_size > 0 && calls == RUN_CACHE_MAX_CALLS))
            return;
        block = block_after(range, block, taken, setup->waits_are_traced);
    }
}

/* As many blocks from `first` on as one run may have. */
static struct run_path longest_path(const struct trail *trail, unsigned first)
{
    struct run_path path = {trail->blocks + first, 1, trail->taken >> first};
    unsigned instructions = path.blocks[0]->instructions;
    for (; first + path.count < trail->count && path.count < RUN_MAX_BLOCKS; path.count++) {
        const struct block *last = path.blocks[path.count - 1];
        const struct block *next = path.blocks[path.count];
        bool taken = path.taken >> (path.count - 1) & 1;
        instructions += next->instructions;
        if ((taken ? last->kind != BLOCK_JUMP : last->kind == BLOCK_PLAIN) ||
            next->function != last->function || instructions > RUN_MAX_INSTRUCTIONS)
            break;
    }
    path.taken &= (1U << (path.count - 1)) - 1;
    return path;
}

/* Says where the offset is from the entry's start. Returns false if an entry cannot. */
static bool find_distance(const struct run_source *source, uint64_t start, uint64_t offset,
                          enum instruction_set mode, int32_t *distance)
{
    uint64_t target = 0;
    bool fits = batch_target_of(source->batch,
                                (struct code_address){offset + source->range->bias, mode}, &target);
    *distance = (int32_t)(target - start);
    return fits && start + *distance == target;
}

static bool add_run(struct cached_runs *entry, const struct run *run, bool taken, uint64_t start,
                    const struct run_source *source)
{
    const struct block *last = run_last_block(run);
    bool is_call = taken && last->kind == BLOCK_CALL;
    bool is_open = taken && last->indirect;
    entry->words[entry->word_count++] = flow_word_of_run(run, taken);
    entry->counts += run_instructions(run) | (uint64_t)(run->branches + taken) << 32;
    entry->decision_count += run->reported;
    entry->ending = !is_open ? ENDS_IN_CODE : is_call ? ENDS_IN_CALL : ENDS_IN_BRANCH;
    if (is_call && !is_open && entry->call_count < RUN_CACHE_MAX_CALLS &&
        !find_distance(source, start, last->offset + last->size, last->mode,
                       &entry->returns[entry->call_count++]))
        return false;
    return find_distance(source, start, offset_after(last, taken),
                         taken && !is_open ? last->target_mode : last->mode, &entry->next);
}

bool run_cache_fill(struct run_cache *cache, struct cached_runs *slot, uint64_t key,
                    const struct run_source *source)
{
    const struct mapped_range *range = source->range;
    uint64_t start = range->start + key % (UINT64_C(1) << RUN_KEY_DECISIONS_SHIFT);
    uint32_t decisions = key >> RUN_KEY_DECISIONS_SHIFT & ((2 << RUN_CACHE_MAX_DECISIONS) - 1);
    struct trail trail;
    find_trail(&trail, batch_address_of(source->batch, start), decisions, source);
    struct cached_runs entry = {.key = key};
    bool was_used = slot->key != 0;
    bool is_filled = false;
    for (unsigned done = 0; done < trail.count && entry.word_count < RUN_CACHE_MAX_WORDS;) {
        const struct run *run = block_cache_longest_run(&range->image->blocks,
                                                        longest_path(&trail, done), range->budget);
        done += run->count;
        if (!add_run(&entry, run, trail.taken >> (done - 1) & 1, start, source))
            break;
        /* Only a later decision shows that a plain block has run, so none may come last. */
        if (run->reported == run->count) {
            *slot = entry;
            slot->ending |= decisions >> entry.decision_count > 1 ? ENDS_EARLY : 0;
            is_filled = true;
        }
    }
    cache->evictions += is_filled && was_used;
    return is_filled;
}
