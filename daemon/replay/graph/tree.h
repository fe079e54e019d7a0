/*
 * One thread's calling contexts. Each is a node, and is known by its index. A parent has a lower
 * index than its children. The tree only stores: paths.h decides which node a thread is in.
 *
 * One thread at a time may use it. Adding a node may move the others.
 */
#pragma once

#include "daemon/replay/graph/links.h"

enum {
    ROOT_NODE = NO_CONTEXT + 1, /* it stands for no function */
    TREE_NODE_BITS = 24,
    /* The code of a node that only holds counts, and that no thread can be in. */
    NO_CODE = 0,
};

struct node {
    /* Two nodes are the same context if these three are equal. */
    uint32_t parent; /* NO_CONTEXT for the root */
    uint32_t label;
    uint32_t code; /* an index into the tree's codes */

    uint32_t function; /* these two are as in its label */
    uint32_t entry : 3;

    uint32_t depth : TREE_NODE_BITS;
    uint32_t last_call; /* itself if it was called; else the node that began the jumps */
    /* Private. Most nodes have no more children than these, and the table is slow to reach. */
    uint32_t first_children[2];
};

/* A mapping that the thread has run code in. Equal ones have one pointer. */
struct tree_code {
    struct linked_code linked;
    uint32_t index;
};

struct tree {
    struct node *nodes;
    uint32_t end; /* one more than the last index */
    struct labels *labels;
    GPtrArray *codes;

    /* The rest is private. */
    size_t capacity;
    /* A hash table of the other children. An entry has some bits of a hash above an index. */
    uint32_t *children;
    uint32_t child_count;
    uint32_t children_mask;
    GHashTable *code_set;
    const struct tree_code *recent_codes[8];
};

void tree_init(struct tree *tree, struct labels *labels);
void tree_clear(struct tree *tree);

/* Makes a tree with no nodes but its root, and gives it the other's codes. */
void tree_init_with_codes(struct tree *tree, struct tree *other);

/* How many bytes it holds. */
size_t tree_size(const struct tree *tree);

/* The slow path of tree_intern_code(). */
const struct tree_code *tree_intern_new_code(struct tree *tree, const struct flow_code *code);

static inline size_t tree_code_slot(const struct flow_code *code)
{
    return (size_t)((code->bias >> 12) * UINT64_C(0x9e3779b97f4a7c15) >> 61);
}

static inline const struct tree_code *tree_intern_code(struct tree *tree,
                                                       const struct flow_code *code)
{
    const struct tree_code *recent = tree->recent_codes[tree_code_slot(code)];
    return recent && flow_codes_equal(&recent->linked.code, code)
               ? recent
               : tree_intern_new_code(tree, code);
}

static inline const struct tree_code *tree_code_of(const struct tree *tree, uint32_t node)
{
    return tree->codes->pdata[tree->nodes[node].code];
}

static inline const struct label *tree_label_of(const struct tree *tree, uint32_t node)
{
    return labels_get(tree->labels, tree->nodes[node].label);
}

/* A context that may or may not have a node yet. */
struct child {
    uint32_t parent;
    uint32_t code;
    struct label_summary label;
};

static inline uint32_t tree_hash(uint32_t parent, uint32_t label, uint32_t code)
{
    return (uint32_t)(((uint64_t)(label + (code << 20)) << 32 | parent) *
                          UINT64_C(0x9e3779b97f4a7c15) >>
                      32);
}

/* The entry's index if it is the child's, and else NO_CONTEXT. */
static inline uint32_t tree_match(const struct tree *tree, uint32_t entry, uint32_t hash,
                                  struct child child)
{
    uint32_t index = entry ^ hash << TREE_NODE_BITS;
    bool matches = index < 1 << TREE_NODE_BITS && tree->nodes[index].parent == child.parent &&
                   tree->nodes[index].label == child.label.number &&
                   tree->nodes[index].code == child.code;
    return matches ? index : NO_CONTEXT;
}

/* NO_CONTEXT if it has none. */
static inline uint32_t tree_find(const struct tree *tree, struct child child)
{
    uint32_t hash = tree_hash(child.parent, child.label.number, child.code);
    const uint32_t *first = tree->nodes[child.parent].first_children;
    uint32_t index =
        tree_match(tree, first[0], hash, child) ?: tree_match(tree, first[1], hash, child);
    if (first[1] == 0)
        return index;
    for (uint32_t slot = hash >> 7; index == NO_CONTEXT; slot++) {
        uint32_t entry = tree->children[slot & tree->children_mask];
        if (entry == 0)
            break;
        index = tree_match(tree, entry, hash, child);
    }
    return index;
}

/*
 * For a context with no node. `last_call` is NO_CONTEXT if it was called. A tree that has no more
 * indexes gives one [merged] node for all further contexts.
 */
uint32_t tree_add(struct tree *tree, struct child child, uint32_t last_call);

static inline bool tree_is_nearly_full(const struct tree *tree)
{
    return tree->end >= (1 << TREE_NODE_BITS) - 2;
}

static inline uint32_t tree_find_or_add(struct tree *tree, struct child child, uint32_t last_call)
{
    return tree_find(tree, child) ?: tree_add(tree, child, last_call);
}
