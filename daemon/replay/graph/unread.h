/*
 * What a thread has run since each bookmark last read it, as a second set of counts for its tree.
 * Each lists the nodes that it has counts for, so reading it costs what it holds, however large the
 * tree is. One thread at a time may use these.
 */
#pragma once

#include "daemon/replay/graph/counts.h"

struct unread {
    uint64_t bookmark;
    struct counts counts;
    GArray *counted; /* of uint32_t: the nodes whose counts are not zero */
};

/* Empty when zeroed. */
struct unread_list {
    struct unread *items;
    unsigned count;
};

void unread_list_clear(struct unread_list *list);

/* NULL if there is none. Adding or removing one may move the others. */
struct unread *unread_list_find(const struct unread_list *list, uint64_t bookmark);
struct unread *unread_list_add(struct unread_list *list, uint64_t bookmark);
void unread_list_remove(struct unread_list *list, struct unread *unread);

/* Adds to all of them. The entry's link may be NO_LINK. */
void unread_list_count(struct unread_list *list, struct link_count entry, struct node_counts more);

/* Moves all counts from each node to `map[node]`. */
void unread_list_renumber(struct unread_list *list, const uint32_t *map);

/* See link_log_renumber(). */
void unread_list_renumber_links(struct unread_list *list, const uint32_t *map);

/* Compacts the logs that need it. */
void unread_list_tidy(struct unread_list *list, uint32_t node_end);

/* How many bytes they hold. */
size_t unread_list_size(const struct unread_list *list);

void unread_add(struct unread *unread, uint32_t node, struct node_counts more);

/* Adds the counts of `from`, each under `map[node]`. */
void unread_add_all(struct unread *unread, const struct unread *from, const uint32_t *map);

/* Starts again from nothing. With `will_go_on`, it keeps its memory for that. */
void unread_reset(struct unread *unread, bool will_go_on);
