#include "daemon/replay/graph/tallies.h"

static struct tally tally_new(uint64_t id, bool is_counting)
{
    return (struct tally){id, is_counting, .counted = g_array_new(false, false, sizeof(uint32_t))};
}

static void tally_clear(struct tally *tally)
{
    counts_clear(&tally->counts);
    g_array_unref(tally->counted);
}

void tallies_clear(struct tallies *tallies)
{
    for (unsigned i = 0; i < tallies->count; i++)
        tally_clear(&tallies->list[i]);
    g_free(tallies->list);
    *tallies = (struct tallies){0};
}

struct tally *tallies_find(const struct tallies *tallies, uint64_t id)
{
    for (unsigned i = 0; i < tallies->count; i++) {
        if (tallies->list[i].id == id)
            return &tallies->list[i];
    }
    return NULL;
}

struct tally *tallies_add(struct tallies *tallies, uint64_t id)
{
    tallies->list = g_renew(struct tally, tallies->list, tallies->count + 1);
    tallies->list[tallies->count] = tally_new(id, false);
    return &tallies->list[tallies->count++];
}

void tallies_remove(struct tallies *tallies, struct tally *tally)
{
    tallies_set_counting(tallies, tally, false);
    tally_clear(tally);
    *tally = tallies->list[--tallies->count];
}

void tallies_set_counting(struct tallies *tallies, struct tally *tally, bool is_counting)
{
    tallies->counting += is_counting - tally->is_counting;
    tally->is_counting = is_counting;
}

void tally_add(struct tally *tally, uint32_t node, struct node_counts more)
{
    struct node_counts *counts = counts_of(&tally->counts, node);
    if (node_counts_are_zero(counts) && !node_counts_are_zero(&more))
        g_array_append_val(tally->counted, node);
    node_counts_add(counts, more);
}

void tallies_count(struct tallies *tallies, struct link_count entry, struct node_counts more)
{
    for (struct tally *tally = tallies->list; tally < tallies->list + tallies->count; tally++) {
        if (!tally->is_counting)
            continue;
        tally_add(tally, entry.node, more);
        if (entry.link != NO_LINK)
            link_log_add(&tally->counts.links, entry);
    }
}

void tally_add_all(struct tally *tally, const struct tally *from, const uint32_t *map)
{
    for (guint i = 0; i < from->counted->len; i++) {
        uint32_t node = g_array_index(from->counted, uint32_t, i);
        tally_add(tally, map[node], from->counts.nodes[node]);
    }
    link_log_add_all(&tally->counts.links, &from->counts.links, map);
}

void tallies_renumber(struct tallies *tallies, const uint32_t *map)
{
    for (unsigned i = 0; i < tallies->count; i++) {
        struct tally old = tallies->list[i];
        tallies->list[i] = tally_new(old.id, old.is_counting);
        tally_add_all(&tallies->list[i], &old, map);
        tally_clear(&old);
    }
}

void tallies_renumber_links(struct tallies *tallies, const uint32_t *map)
{
    for (unsigned i = 0; i < tallies->count; i++)
        link_log_renumber(&tallies->list[i].counts.links, map);
}

void tallies_tidy(struct tallies *tallies, uint32_t node_end)
{
    for (unsigned i = 0; i < tallies->count; i++) {
        if (link_log_is_loose(&tallies->list[i].counts.links, node_end))
            link_log_compact(&tallies->list[i].counts.links, node_end);
    }
}

size_t tallies_size(const struct tallies *tallies)
{
    size_t size = 0;
    for (unsigned i = 0; i < tallies->count; i++)
        size += counts_size(&tallies->list[i].counts);
    return size;
}

void tally_reset(struct tally *tally, bool will_go_on)
{
    if (!will_go_on) {
        tally_clear(tally);
        *tally = tally_new(tally->id, tally->is_counting);
        return;
    }
    for (guint i = 0; i < tally->counted->len; i++)
        tally->counts.nodes[g_array_index(tally->counted, uint32_t, i)] = (struct node_counts){0};
    g_array_set_size(tally->counted, 0);
    link_log_clear(&tally->counts.links);
}
