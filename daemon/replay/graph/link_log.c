#include "daemon/replay/graph/link_log.h"

#include "daemon/base/grow.h"
#include "daemon/base/large_array.h"

#include <stdlib.h>

#define COUNT_MASK ((UINT64_C(1) << LINK_LOG_COUNT_BITS) - 1)

void link_log_clear(struct link_log *log)
{
    large_array_free(log->small);
    g_free(log->large);
    *log = (struct link_log){0};
}

void link_log_add_slowly(struct link_log *log, struct link_count entry)
{
    if (entry.count > COUNT_MASK) {
        GROW_FOR_ONE(log->large, log->large_count, log->large_capacity);
        log->large[log->large_count++] = entry;
    } else {
        GROW_FOR_ONE_WITH(large_array_resize, log->small, log->small_count, log->small_capacity);
        log->small[log->small_count++] = link_log_pack(entry);
    }
}

void link_log_add_all(struct link_log *log, const struct link_log *from, const uint32_t *map)
{
    if (log->small_capacity - log->small_count < from->small_count) {
        log->small_capacity = 2 * log->small_count + from->small_count;
        log->small = large_array_resize(log->small, log->small_capacity, sizeof *log->small);
    }
    for (size_t i = 0; i < link_log_length(from); i++) {
        struct link_count entry = link_log_at(from, i);
        entry.node = map ? map[entry.node] : entry.node;
        if (entry.node != NO_CONTEXT)
            link_log_add(log, entry);
    }
}

void link_log_renumber(struct link_log *log, const uint32_t *map)
{
    struct link_log old = *log;
    log->small_count = log->large_count = 0;
    for (size_t i = 0; i < link_log_length(&old); i++) {
        struct link_count entry = link_log_at(&old, i);
        entry.link = map[entry.link];
        if (entry.link != NO_LINK && i < old.small_count)
            log->small[log->small_count++] = link_log_pack(entry);
        else if (entry.link != NO_LINK)
            log->large[log->large_count++] = entry;
    }
    log->compacted_length = MIN(log->compacted_length, link_log_length(log));
    if (link_log_length(log) < link_log_length(&old))
        link_log_trim(log);
}

/* Returns where each node's small entries end. */
static size_t *sort_by_node(struct link_log *log, uint32_t node_end)
{
    size_t *next = g_new0(size_t, node_end + 1);
    for (size_t i = 0; i < log->small_count; i++)
        next[link_log_unpack(log->small[i]).node + 1]++;
    for (uint32_t node = 1; node < node_end; node++)
        next[node] += next[node - 1];
    uint64_t *sorted = large_array_resize(NULL, log->small_capacity, sizeof *sorted);
    for (size_t i = 0; i < log->small_count; i++)
        sorted[next[link_log_unpack(log->small[i]).node]++] = log->small[i];
    large_array_free(log->small);
    log->small = sorted;
    return next;
}

/* Where a pair of the node in hand was put. An earlier node's index is as good as none. */
struct recent_pairs {
    size_t *indexes; /* plus one */
    size_t size;
};

/* Sums the entries from `first` to `end`, which are of one node, to the end of the log. */
static void sum_node(struct link_log *log, size_t first, size_t end, struct recent_pairs *recent)
{
    size_t mask = ((size_t)4 << g_bit_storage(MIN(end - first, UINT32_MAX))) - 1;
    if (mask >= recent->size) {
        g_free(recent->indexes);
        recent->indexes = g_new0(size_t, recent->size = mask + 1);
    }
    size_t before = log->small_count;
    for (size_t i = first; i < end; i++) {
        uint64_t entry = log->small[i];
        size_t slot = shared_set_first_slot(shared_set_mix(0, entry >> LINK_LOG_COUNT_BITS));
        while (recent->indexes[slot & mask] > before &&
               (log->small[recent->indexes[slot & mask] - 1] ^ entry) > COUNT_MASK)
            slot++;
        if (recent->indexes[slot & mask] <= before) {
            log->small[log->small_count++] = entry;
            recent->indexes[slot & mask] = log->small_count;
            continue;
        }
        uint64_t *sum = &log->small[recent->indexes[slot & mask] - 1];
        struct link_count both = link_log_unpack(*sum);
        both.count += entry & COUNT_MASK;
        if (both.count > COUNT_MASK) {
            link_log_add_slowly(log, (struct link_count){both.node, both.link, COUNT_MASK + 1});
            both.count -= COUNT_MASK + 1;
        }
        *sum = link_log_pack(both);
    }
}

static int compare_pairs(const void *left, const void *right)
{
    const struct link_count *a = left;
    const struct link_count *b = right;
    return a->node != b->node ? (a->node > b->node) - (a->node < b->node)
                              : (a->link > b->link) - (a->link < b->link);
}

static void compact_large(struct link_log *log)
{
    if (log->large_count == 0)
        return;
    qsort(log->large, log->large_count, sizeof *log->large, compare_pairs);
    struct link_count *last = log->large;
    for (size_t i = 1; i < log->large_count; i++) {
        if (compare_pairs(last, &log->large[i]) == 0)
            last->count += log->large[i].count;
        else
            *++last = log->large[i];
    }
    log->large_count = (size_t)(last - log->large) + 1;
}

void link_log_compact(struct link_log *log, uint32_t node_end)
{
    g_autofree size_t *ends = sort_by_node(log, node_end);
    struct recent_pairs recent = {0};
    log->small_count = 0;
    for (uint32_t node = 1; node < node_end; node++)
        sum_node(log, ends[node - 1], ends[node], &recent);
    g_free(recent.indexes);
    compact_large(log);
    log->compacted_length = link_log_length(log);
}

void link_log_trim(struct link_log *log)
{
    log->small_capacity = log->small_count;
    log->small = large_array_finish(log->small, log->small_count, sizeof *log->small);
    log->large = g_renew(struct link_count, log->large, log->large_capacity = log->large_count);
}
