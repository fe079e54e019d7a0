#include "daemon/replay/graph/tree.h"

#include "daemon/base/grow.h"
#include "daemon/base/large_array.h"

enum {
    FIRST_CAPACITY = 16,
    LAST_NODE = (1 << TREE_NODE_BITS) - 1,
    CODE_BYTES = 96,
};

static guint hash_code(const void *pointer)
{
    const struct flow_code *code = pointer;
    return (guint)(shared_set_mix((uintptr_t)code->dso, code->bias) >> 32);
}

static gboolean codes_equal(const void *left, const void *right)
{
    return flow_codes_equal(left, right);
}

static void init_nodes(struct tree *tree, struct labels *labels)
{
    *tree = (struct tree){
        .nodes = large_array_resize(NULL, FIRST_CAPACITY, sizeof(struct node)),
        .end = ROOT_NODE + 1,
        .labels = labels,
        .capacity = FIRST_CAPACITY,
        .children = large_array_new_zeroed(2 * FIRST_CAPACITY, sizeof(uint32_t)),
        .children_mask = 2 * FIRST_CAPACITY - 1,
    };
    tree->nodes[NO_CONTEXT] = (struct node){0};
    tree->nodes[ROOT_NODE] = (struct node){.last_call = ROOT_NODE};
}

void tree_init(struct tree *tree, struct labels *labels)
{
    init_nodes(tree, labels);
    tree->codes = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(tree->codes, g_new0(struct tree_code, 1));
    tree->code_set = g_hash_table_new(hash_code, codes_equal);
}

void tree_init_with_codes(struct tree *tree, struct tree *other)
{
    init_nodes(tree, other->labels);
    tree->codes = g_ptr_array_ref(other->codes);
    tree->code_set = g_hash_table_ref(other->code_set);
}

void tree_clear(struct tree *tree)
{
    large_array_free(tree->nodes);
    large_array_free(tree->children);
    g_hash_table_unref(tree->code_set);
    g_ptr_array_unref(tree->codes);
}

size_t tree_size(const struct tree *tree)
{
    return tree->end * sizeof(struct node) + tree->children_mask * sizeof(uint32_t) +
           tree->codes->len * CODE_BYTES;
}

const struct tree_code *tree_intern_new_code(struct tree *tree, const struct flow_code *code)
{
    struct tree_code *interned = g_hash_table_lookup(tree->code_set, code);
    if (!interned) {
        struct label_key file = {code->dso, .site = NO_OFFSET, .privileged = code->privileged};
        interned = g_new(struct tree_code, 1);
        *interned = (struct tree_code){{*code, labels_intern(tree->labels, &file)->number},
                                       tree->codes->len};
        g_ptr_array_add(tree->codes, interned);
        g_hash_table_add(tree->code_set, interned);
    }
    return tree->recent_codes[tree_code_slot(code)] = interned;
}

static inline uint32_t hash_of(const struct node *node)
{
    return tree_hash(node->parent, node->label, node->code);
}

static inline void put_in_table(struct tree *tree, uint32_t index)
{
    uint32_t hash = hash_of(&tree->nodes[index]);
    uint32_t slot = hash >> 7;
    while (tree->children[slot & tree->children_mask] != 0)
        slot++;
    tree->children[slot & tree->children_mask] = hash << TREE_NODE_BITS | index;
}

static void grow_table(struct tree *tree)
{
    uint32_t *old = tree->children;
    size_t count = 0;
    for (size_t slot = 0; slot <= tree->children_mask; slot++) {
        old[count] = old[slot] & LAST_NODE;
        count += old[count] != 0;
    }
    tree->children_mask = 4 * tree->children_mask + 3;
    tree->children = large_array_new_zeroed(tree->children_mask + (size_t)1, sizeof *old);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(&tree->nodes[old[MIN(i + 16, count - 1)]]);
        put_in_table(tree, old[i]);
    }
    large_array_free(old);
}

static inline void list_child(struct tree *tree, uint32_t index)
{
    const struct node *node = &tree->nodes[index];
    uint32_t *first = tree->nodes[node->parent].first_children;
    if (first[1] == 0) {
        first[first[0] != 0] = hash_of(node) << TREE_NODE_BITS | index;
        return;
    }
    if (G_UNLIKELY(++tree->child_count > tree->children_mask / 2))
        grow_table(tree);
    put_in_table(tree, index);
}

uint32_t tree_add(struct tree *tree, struct child child, uint32_t last_call)
{
    if (G_UNLIKELY(tree->end >= LAST_NODE)) {
        if (tree->end > LAST_NODE)
            return LAST_NODE;
        child = (struct child){ROOT_NODE, NO_CODE, label_summarize(labels_merged(tree->labels))};
        last_call = NO_CONTEXT;
    }
    GROW_FOR_ONE_WITH(large_array_resize, tree->nodes, tree->end, tree->capacity);
    uint32_t index = tree->end++;
    tree->nodes[index] = (struct node){
        .parent = child.parent,
        .label = child.label.number,
        .code = child.code,
        .function = child.label.function,
        .entry = child.label.entry,
        .depth = (tree->nodes[child.parent].depth + 1U) & LAST_NODE,
        .last_call = last_call ?: index,
    };
    list_child(tree, index);
    return index;
}
