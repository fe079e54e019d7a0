#include "daemon/decode/engine/run_cache.h"

#include <string.h>

struct run_cache *run_cache_get(void)
{
    static GPrivate own = G_PRIVATE_INIT(g_aligned_free);
    struct run_cache *cache = g_private_get(&own);
    if (!cache) {
        size_t alignment = sizeof cache->runs[0];
        cache = g_aligned_alloc0(sizeof *cache / alignment + 1, alignment, alignment);
        g_private_set(&own, cache);
    }
    /* Tags must not wrap around while a flow is written, and one flow uses far fewer than this. */
    if (cache->last_tag > UINT32_MAX / 2)
        memset(cache, 0, sizeof *cache);
    return cache;
}

uint32_t run_cache_tag(struct run_cache *cache, const struct mapped_range *range,
                       const uint32_t decisions[256])
{
    struct tagged_range wanted = {decisions,   range->image,      range->start - range->bias,
                                  range->size, block_cache_epoch, 0};
    for (unsigned i = 0; i < RUN_CACHE_RANGES; i++) {
        const struct tagged_range *known = &cache->ranges[i];
        if (known->image == wanted.image && known->first_offset == wanted.first_offset &&
            known->size == wanted.size && known->epoch == wanted.epoch &&
            known->decisions == wanted.decisions)
            return known->tag;
    }
    wanted.tag = ++cache->last_tag;
    cache->ranges[wanted.tag % RUN_CACHE_RANGES] = wanted;
    return wanted.tag;
}

/* Returns false if the packet does not fit, or leads through a block that is yet to be linked. */
static bool add_packet(struct cached_run *run, uint32_t decisions, const struct mapped_range *range)
{
    struct cached_run more = {.next = run->next, .count = run->count};
    bool is_open = false;
    for (; decisions > 1; decisions >>= 1) {
        const struct block *block = more.next;
        if (!block || more.count == RUN_MAX_BLOCKS ||
            !mapped_range_holds(range, block->offset + range->bias) ||
            !mapped_range_holds(range, block->offset + range->bias + block->size - 1))
            return false;
        unsigned taken = decisions & block->is_branch;
        run->words[more.count++] = flow_word_of(block, taken);
        more.instructions += block->instructions;
        more.branches += (uint8_t)taken;
        is_open = taken && block->indirect;
        more.next = atomic_load_explicit(&block->next[decisions & 1], memory_order_acquire);
    }
    if (!more.next && !is_open)
        return false;
    run->next = more.next;
    run->count = more.count;
    run->instructions += more.instructions;
    run->branches += more.branches;
    return true;
}

bool run_cache_fill(struct cached_run *slot, struct run_key key, const struct block *first,
                    const struct mapped_range *range, const uint32_t decisions[256])
{
    struct cached_run run = {.key = key, .next = first};
    for (uint32_t packets = (uint32_t)key.trace;
         packets != 0 && add_packet(&run, decisions[packets & 0xff], range); packets >>= 8)
        run.packets++;
    if (run.packets == 0)
        return false;
    if (run.next)
        run.next_start = run_start(run.next->offset, run.next->variant);
    *slot = run;
    return true;
}
