/*
 * Mappings by address and by time. They may overlap in address, which none of GLib's containers
 * can search, so this is a treap whose nodes know the extent of what is under them.
 */
#pragma once

#include "daemon/machine/dso.h"

#define POSITION_NEVER INT64_MAX

struct mapping {
    uint64_t start;
    uint64_t end;
    int64_t from;
    int64_t until;
    struct dso *dso;
    /* Without an anchor, address minus file offset. With one, that symbol's address. */
    uint64_t base;
    enum anchor anchor;
    bool is_poke;
    struct image *patch; /* a poke's code; NULL if it could not be kept */
};

struct mapping_node {
    struct mapping mapping; /* which must not change while the node is in a tree */
    struct mapping_node *next_ended;

    /* The rest is private. */
    struct mapping_node *children[2];
    uint64_t highest_end;
    int64_t earliest_from;
    int64_t latest_until;
};

/* The caller owns the nodes. An empty tree is NULL. */
void mapping_tree_insert(struct mapping_node **tree, struct mapping_node *node);
void mapping_tree_remove(struct mapping_node **tree, struct mapping_node *node);

/*
 * A search for mappings that overlap [start, end), began by `began_by`, and end after `outlasts`.
 */
struct mapping_search {
    uint64_t start;
    uint64_t end;
    int64_t began_by;
    int64_t outlasts;
    uint64_t near; /* those nearest to this address come first, roughly */
    /* It may narrow the search, but not change the tree. */
    void (*found)(struct mapping_search *search, struct mapping_node *node);
    void *user_data;
};

void mapping_tree_search(struct mapping_node *tree, struct mapping_search *search);

/* Passes every node to `free_node`. */
void mapping_tree_free(struct mapping_node *tree, void (*free_node)(struct mapping_node *node));
