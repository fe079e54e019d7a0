#include "daemon/decode/engine/address_cache.h"

#include <string.h>

enum {
    SMALLEST_PAGE = 4096
};

void address_cache_empty(struct address_cache *cache)
{
    memset(cache->ranges, 0, sizeof cache->ranges);
    cache->next = 0;
    cache->changes = POSITION_NEVER;
}

static struct mapped_range ask_machine(struct address_cache *cache,
                                       const struct viewpoint *viewpoint, uint64_t address)
{
    return machine_resolve(viewpoint->origin->machine, viewpoint->thread, viewpoint->origin->cpu,
                           viewpoint->privilege.domain, address, viewpoint->moment,
                           &cache->changes);
}

/*
 * For kernel code at an address in the range `unmapped`. Returns the trampoline's range if the
 * address is in it, and else an unmapped range. This works only for a trampoline that fits in one
 * page, as the offset in the page must give the offset in the trampoline.
 */
static struct mapped_range look_for_trampoline(struct address_cache *cache,
                                               const struct viewpoint *viewpoint, uint64_t address,
                                               struct mapped_range unmapped)
{
    uint64_t page = address & -(uint64_t)SMALLEST_PAGE;
    if (!cache->is_entering_kernel && page != cache->trampoline) {
        /* The answer is for this page only, as another may turn out to be the trampoline's. */
        uint64_t after =
            MIN(unmapped.start + unmapped.size - address, page + SMALLEST_PAGE - address);
        uint64_t start = MAX(unmapped.start, page);
        return (struct mapped_range){.start = start, .size = address - start + after};
    }
    struct mapped_range range =
        ask_machine(cache, viewpoint, TRAMPOLINE_STAND_IN + (address - page));
    if (!range.dso || range.start < TRAMPOLINE_STAND_IN ||
        (range.image && range.image->trampoline.size > SMALLEST_PAGE))
        return unmapped;
    cache->trampoline = page;
    range.start += page - TRAMPOLINE_STAND_IN;
    range.bias += page - TRAMPOLINE_STAND_IN;
    range.size = MIN(range.size, page + SMALLEST_PAGE - range.start);
    return range;
}

struct mapped_range address_cache_look_up(struct address_cache *cache,
                                          const struct viewpoint *viewpoint, uint64_t address)
{
    struct mapped_range range = ask_machine(cache, viewpoint, address);
    if (!range.dso && viewpoint->privilege.kind == PRIVILEGE_KERNEL)
        range = look_for_trampoline(cache, viewpoint, address, range);
    range.budget = machine_budget(viewpoint->origin->machine);
    return range;
}

struct known_range *address_cache_add(struct address_cache *cache, const struct mapped_range *range,
                                      struct privilege privilege, const struct known_range *in_use)
{
    struct known_range *known = NULL;
    do {
        known = &cache->ranges[cache->next++ % ADDRESS_CACHE_RANGES];
    } while (known == in_use);
    bool privileged =
        privilege.kind == PRIVILEGE_UNKNOWN ? range->global : privilege.kind == PRIVILEGE_KERNEL;
    *known = (struct known_range){*range, privilege, .code = {range->dso, range->bias, privileged}};
    return known;
}
