/*
 * A tally is a second set of counts for a thread's tree, of only part of its time. It lists the
 * nodes that it has counts for, so reading it costs what it holds, however large the tree is.
 * One thread at a time may use these.
 */
#pragma once

#include "daemon/replay/graph/counts.h"

struct tally {
    uint64_t id;
    bool is_counting;
    struct counts counts;
    GArray *counted; /* of uint32_t: the nodes whose counts are not zero */
};

/* Empty when zeroed. */
struct tallies {
    struct tally *list;
    unsigned count;
    unsigned counting; /* how many of them are */
};

void tallies_clear(struct tallies *tallies);

/* NULL if there is none. Adding or removing a tally may move the others. */
struct tally *tallies_find(const struct tallies *tallies, uint64_t id);
struct tally *tallies_add(struct tallies *tallies, uint64_t id);
void tallies_remove(struct tallies *tallies, struct tally *tally);

void tallies_set_counting(struct tallies *tallies, struct tally *tally, bool is_counting);

/* Adds to those that are counting. The entry's link may be NO_LINK. */
void tallies_count(struct tallies *tallies, struct link_count entry, struct node_counts more);

/* Moves all counts from each node to `map[node]`. */
void tallies_renumber(struct tallies *tallies, const uint32_t *map);

/* See link_log_renumber(). */
void tallies_renumber_links(struct tallies *tallies, const uint32_t *map);

/* Compacts the logs that need it. */
void tallies_tidy(struct tallies *tallies, uint32_t node_end);

/* How many bytes they hold. */
size_t tallies_size(const struct tallies *tallies);

void tally_add(struct tally *tally, uint32_t node, struct node_counts more);

/* Adds the counts of `from`, each under `map[node]`. */
void tally_add_all(struct tally *tally, const struct tally *from, const uint32_t *map);

/* Starts again from nothing. With `will_go_on`, it keeps its memory for that. */
void tally_reset(struct tally *tally, bool will_go_on);
