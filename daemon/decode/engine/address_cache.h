/*
 * The last few ranges that addresses resolved to, for one thread at one time. Asking the machine
 * takes a lock and a search, and code goes back and forth between a few libraries. One worker at a
 * time may use it.
 *
 * It also finds a kernel's trampoline where the kernel's code does not say where that runs: if an
 * exception from user mode leads to an unmapped address, that is the trampoline.
 */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/flow/origin.h"
#include "daemon/flow/privilege.h"

enum {
    ADDRESS_CACHE_RANGES = 16
};

struct known_range {
    struct mapped_range range;
    struct privilege privilege; /* of the code that it was resolved for */
    struct flow_code code;
    /* The rest is for the cache's users to fill in, and is zero until then. */
    bool is_announced; /* the flow has a FLOW_CODE event for this range */
    flow_word event;   /* that event's word */
    uint32_t tag;      /* see run_cache_tag() */
};

/* It starts zeroed, and lasts from chunk to chunk. Only its own functions change it. */
struct address_cache {
    struct known_range ranges[ADDRESS_CACHE_RANGES];
    unsigned next;           /* which range to replace next */
    int64_t changes;         /* the position at which some range may stop being true */
    bool is_entering_kernel; /* the next code handles an exception from user mode */
    uint64_t trampoline;     /* its page, if that was learnt from the trace; else 0 */
};

/* The thread, time and privilege for which an address is looked up. */
struct viewpoint {
    const struct trace_origin *origin;
    const struct thread *thread;
    const struct moment *moment;
    struct privilege privilege;
};

/* For when the thread changes, or the time passes `changes`. The trampoline stays known. */
void address_cache_empty(struct address_cache *cache);

/* Says whether the next code is the handler of an exception from user mode. */
static inline void address_cache_expect_kernel_entry(struct address_cache *cache, bool expects)
{
    cache->is_entering_kernel = expects;
}

/* NULL if the machine must be asked. */
static inline struct known_range *address_cache_find(struct address_cache *cache, uint64_t address,
                                                     struct privilege privilege)
{
    for (unsigned i = 0; i < ADDRESS_CACHE_RANGES; i++) {
        struct known_range *known = &cache->ranges[i];
        if (mapped_range_holds(&known->range, address) &&
            privileges_equal(known->privilege, privilege) &&
            (known->range.dso || cache->trampoline || !cache->is_entering_kernel))
            return known;
    }
    return NULL;
}

/* The same for the run loop, which can only use a range that is announced. */
static inline struct known_range *address_cache_find_announced(struct address_cache *cache,
                                                               uint64_t address,
                                                               struct privilege privilege)
{
    for (unsigned i = 0; i < ADDRESS_CACHE_RANGES; i++) {
        struct known_range *known = &cache->ranges[i];
        if (mapped_range_holds(&known->range, address) &&
            privileges_equal(known->privilege, privilege))
            return known->is_announced ? known : NULL;
    }
    return NULL;
}

/* Asks the machine. The caller then adds the answer, which it may first change. */
struct mapped_range address_cache_look_up(struct address_cache *cache,
                                          const struct viewpoint *viewpoint, uint64_t address);

/* Replaces an old range, but never `in_use`. */
struct known_range *address_cache_add(struct address_cache *cache, const struct mapped_range *range,
                                      struct privilege privilege, const struct known_range *in_use);
