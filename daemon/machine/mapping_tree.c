#include "daemon/machine/mapping_tree.h"

/* The priority comes from the node's place in memory, so the input cannot shape the tree. */
static uint64_t priority_of(const struct mapping_node *node)
{
    uint64_t bits = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* One address's mappings are in order of time, so that a search can skip most of them. */
static bool comes_after(const struct mapping_node *a, const struct mapping_node *b)
{
    if (a->mapping.start != b->mapping.start)
        return a->mapping.start > b->mapping.start;
    if (a->mapping.from != b->mapping.from)
        return a->mapping.from > b->mapping.from;
    return (uintptr_t)a > (uintptr_t)b;
}

static void measure(struct mapping_node *node)
{
    node->highest_end = node->mapping.end;
    node->earliest_from = node->mapping.from;
    node->latest_until = node->mapping.until;
    for (int side = 0; side < 2; side++) {
        const struct mapping_node *child = node->children[side];
        if (!child)
            continue;
        node->highest_end = MAX(node->highest_end, child->highest_end);
        node->earliest_from = MIN(node->earliest_from, child->earliest_from);
        node->latest_until = MAX(node->latest_until, child->latest_until);
    }
}

/* Lifts a child of the root into its place. */
static void rotate(struct mapping_node **tree, bool side)
{
    struct mapping_node *root = *tree;
    struct mapping_node *child = root->children[side];
    root->children[side] = child->children[!side];
    child->children[!side] = root;
    measure(root);
    *tree = child;
}

void mapping_tree_insert(struct mapping_node **tree, struct mapping_node *node)
{
    if (*tree) {
        bool side = comes_after(node, *tree);
        mapping_tree_insert(&(*tree)->children[side], node);
        if (priority_of((*tree)->children[side]) > priority_of(*tree))
            rotate(tree, side);
    } else {
        node->children[0] = node->children[1] = NULL;
        *tree = node;
    }
    measure(*tree);
}

void mapping_tree_remove(struct mapping_node **tree, struct mapping_node *node)
{
    g_assert(*tree);
    if (*tree == node && (!node->children[0] || !node->children[1])) {
        *tree = node->children[!node->children[0]];
        return;
    }
    if (*tree == node)
        rotate(tree, priority_of(node->children[1]) > priority_of(node->children[0]));
    mapping_tree_remove(&(*tree)->children[comes_after(node, *tree)], node);
    measure(*tree);
}

void mapping_tree_search(struct mapping_node *tree, struct mapping_search *search)
{
    if (!tree || tree->highest_end <= search->start || tree->earliest_from > search->began_by ||
        tree->latest_until <= search->outlasts)
        return;
    const struct mapping *mapping = &tree->mapping;
    bool higher_first = mapping->start <= search->near;
    mapping_tree_search(tree->children[higher_first], search);
    if (mapping->start < search->end && mapping->end > search->start &&
        mapping->from <= search->began_by && mapping->until > search->outlasts)
        search->found(search, tree);
    if (higher_first || mapping->start < search->end)
        mapping_tree_search(tree->children[!higher_first], search);
}

void mapping_tree_free(struct mapping_node *tree, void (*free_node)(struct mapping_node *node))
{
    if (!tree)
        return;
    mapping_tree_free(tree->children[0], free_node);
    mapping_tree_free(tree->children[1], free_node);
    free_node(tree);
}
