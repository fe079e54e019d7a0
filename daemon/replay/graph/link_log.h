/*
 * How often each link was taken in each context. Only some queries read this, so adding to it just
 * appends eight bytes. A pair can therefore be there many times, until the log is compacted.
 */
#pragma once

#include "daemon/replay/graph/tree.h"

enum {
    LINK_LOG_COUNT_BITS = 64 - TREE_NODE_BITS - LINK_NUMBER_BITS
};

struct link_count {
    uint32_t node;
    uint32_t link;
    uint64_t count;
};

/* Empty when zeroed. */
struct link_log {
    uint64_t *small; /* a node, a link and a count in each, from the top bits down */
    size_t small_count;
    size_t small_capacity;
    struct link_count *large; /* those whose counts do not fit in that */
    size_t large_count;
    size_t large_capacity;
    size_t compacted_length;
};

void link_log_clear(struct link_log *log);

/* The slow path of link_log_add(). */
void link_log_add_slowly(struct link_log *log, struct link_count entry);

static inline uint64_t link_log_pack(struct link_count entry)
{
    return ((uint64_t)entry.node << LINK_NUMBER_BITS | entry.link) << LINK_LOG_COUNT_BITS |
           entry.count;
}

static inline void link_log_add(struct link_log *log, struct link_count entry)
{
    if (G_UNLIKELY(entry.count >> LINK_LOG_COUNT_BITS || log->small_count == log->small_capacity))
        link_log_add_slowly(log, entry);
    else
        log->small[log->small_count++] = link_log_pack(entry);
}

static inline size_t link_log_length(const struct link_log *log)
{
    return log->small_count + log->large_count;
}

static inline struct link_count link_log_unpack(uint64_t small)
{
    return (struct link_count){(uint32_t)(small >> (64 - TREE_NODE_BITS)),
                               small >> LINK_LOG_COUNT_BITS & ((1 << LINK_NUMBER_BITS) - 1),
                               small & ((1 << LINK_LOG_COUNT_BITS) - 1)};
}

static inline struct link_count link_log_at(const struct link_log *log, size_t index)
{
    return index < log->small_count ? link_log_unpack(log->small[index])
                                    : log->large[index - log->small_count];
}

/* How many bytes its entries take. */
static inline size_t link_log_size(const struct link_log *log)
{
    return log->small_count * sizeof *log->small + log->large_count * sizeof *log->large;
}

/*
 * Adds the entries of `from`, each under `map[node]` unless `map` is NULL. Node 0 drops an entry.
 */
void link_log_add_all(struct link_log *log, const struct link_log *from, const uint32_t *map);

/* Changes each entry's link to `map[link]`, and drops it if that is NO_LINK. */
void link_log_renumber(struct link_log *log, const uint32_t *map);

/* Sorts the small entries and the large ones by node, and leaves a pair at most once in each. */
void link_log_compact(struct link_log *log, uint32_t node_end);

/* Whether so much may be repeated that compacting is worth its time. */
static inline bool link_log_is_loose(const struct link_log *log, uint32_t node_end)
{
    return link_log_length(log) > 2 * log->compacted_length + 6 * (size_t)node_end + 4096;
}

/* Gives back the room for more entries. */
void link_log_trim(struct link_log *log);
