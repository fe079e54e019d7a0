#include "daemon/replay/graph/unread.h"

static struct unread unread_new(uint64_t bookmark)
{
    return (struct unread){bookmark, .counted = g_array_new(false, false, sizeof(uint32_t))};
}

static void unread_clear(struct unread *unread)
{
    counts_clear(&unread->counts);
    g_array_unref(unread->counted);
}

void unread_list_clear(struct unread_list *list)
{
    for (unsigned i = 0; i < list->count; i++)
        unread_clear(&list->items[i]);
    g_free(list->items);
    *list = (struct unread_list){0};
}

struct unread *unread_list_find(const struct unread_list *list, uint64_t bookmark)
{
    for (unsigned i = 0; i < list->count; i++) {
        if (list->items[i].bookmark == bookmark)
            return &list->items[i];
    }
    return NULL;
}

struct unread *unread_list_add(struct unread_list *list, uint64_t bookmark)
{
    list->items = g_renew(struct unread, list->items, list->count + 1);
    list->items[list->count] = unread_new(bookmark);
    return &list->items[list->count++];
}

void unread_list_remove(struct unread_list *list, struct unread *unread)
{

    unread_clear(unread);
    *unread = list->items[--list->count];
}

void unread_add(struct unread *unread, uint32_t node, struct node_counts more)
{
    struct node_counts *counts = counts_of(&unread->counts, node);
    if (node_counts_are_zero(counts) && !node_counts_are_zero(&more))
        g_array_append_val(unread->counted, node);
    node_counts_add(counts, more);
}

void unread_list_count(struct unread_list *list, struct link_count entry, struct node_counts more)
{
    for (struct unread *unread = list->items; unread < list->items + list->count; unread++) {

        unread_add(unread, entry.node, more);
        if (entry.link != NO_LINK)
            link_log_add(&unread->counts.links, entry);
    }
}

void unread_add_all(struct unread *unread, const struct unread *from, const uint32_t *map)
{
    for (guint i = 0; i < from->counted->len; i++) {
        uint32_t node = g_array_index(from->counted, uint32_t, i);
        unread_add(unread, map[node], from->counts.nodes[node]);
    }
    link_log_add_all(&unread->counts.links, &from->counts.links, map);
}

void unread_list_renumber(struct unread_list *list, const uint32_t *map)
{
    for (unsigned i = 0; i < list->count; i++) {
        struct unread old = list->items[i];
        list->items[i] = unread_new(old.bookmark);
        unread_add_all(&list->items[i], &old, map);
        unread_clear(&old);
    }
}

void unread_list_renumber_links(struct unread_list *list, const uint32_t *map)
{
    for (unsigned i = 0; i < list->count; i++)
        link_log_renumber(&list->items[i].counts.links, map);
}

void unread_list_tidy(struct unread_list *list, uint32_t node_end)
{
    for (unsigned i = 0; i < list->count; i++) {
        if (link_log_is_loose(&list->items[i].counts.links, node_end))
            link_log_compact(&list->items[i].counts.links, node_end);
    }
}

size_t unread_list_size(const struct unread_list *list)
{
    size_t size = 0;
    for (unsigned i = 0; i < list->count; i++)
        size += counts_size(&list->items[i].counts);
    return size;
}

void unread_reset(struct unread *unread, bool will_go_on)
{
    if (!will_go_on) {
        unread_clear(unread);
        *unread = unread_new(unread->bookmark);
        return;
    }
    for (guint i = 0; i < unread->counted->len; i++)
        unread->counts.nodes[g_array_index(unread->counted, uint32_t, i)] = (struct node_counts){0};
    g_array_set_size(unread->counted, 0);
    link_log_clear(&unread->counts.links);
}
