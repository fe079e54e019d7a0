/*
 * The end of a flow that is being written. It is the only part of a flow writer that others see, so
 * that the run loop can append runs without a call.
 *
 * Whoever appends must have made room with flow_writer_reserve(), must keep `counts` true, and may
 * add only a run that follows on from the last one and lies in `range`. The writer empties `range`
 * whenever it must see the next block itself.
 */
#pragma once

#include "daemon/decode/engine/address_cache.h"

struct flow_cursor {
    flow_word *first; /* of the flow */
    flow_word *out;
    flow_word *limit;
    struct flow_counts counts;
    uint32_t byte; /* the decoder keeps this at its place in the chunk */

    /* Only the writer and flow_cursor_enter_range() change the fields below. */
    struct privilege privilege;
    struct mapped_range range;
    struct known_range *located; /* the one that `range` is a copy of */
    struct flow_code code;       /* that the flow last announced */
    struct address_cache *addresses;
};

/* A range that this flow has already had blocks in, if nothing has changed since; or NULL. */
static inline struct known_range *flow_cursor_find_used_range(const struct flow_cursor *cursor,
                                                              uint64_t address)
{
    return cursor->range.size > 0
               ? address_cache_find_announced(cursor->addresses, address, cursor->privilege)
               : NULL;
}

/*
 * Makes the range current. The caller must append the returned word, and then a run of the range.
 */
static inline flow_word flow_cursor_enter_range(struct flow_cursor *cursor,
                                                struct known_range *known)
{
    cursor->range = known->range;
    cursor->located = known;
    cursor->code = known->code;
    return known->event;
}
