#include "daemon/replay/graph/saved_contexts.h"

#include "daemon/replay/graph/paths.h"

enum {
    MAX_JUMPS = 256 /* since a call; paths.c makes far shorter chains */
};

struct copier {
    const struct tree *tree;
    GHashTable *numbers; /* from a node's to its copy's */
    GArray *path;
    GArray *copies;
};

static uint32_t number_of_copy(const struct copier *copier, uint32_t node)
{
    return node <= ROOT_NODE
               ? node
               : GPOINTER_TO_UINT(g_hash_table_lookup(copier->numbers, GUINT_TO_POINTER(node)));
}

static void copy_node(struct copier *copier, uint32_t index)
{
    const struct node *node = &copier->tree->nodes[index];
    g_hash_table_insert(copier->numbers, GUINT_TO_POINTER(index),
                        GUINT_TO_POINTER(FIRST_SAVED_CONTEXT + array_length(copier->copies)));
    struct saved_context copy = {
        .parent = number_of_copy(copier, node->parent),
        .last_call = number_of_copy(copier, node->last_call),
        .label = tree_label_of(copier->tree, index)->key,
        .bias = tree_code_of(copier->tree, index)->linked.code.bias,
    };
    ARRAY_ADD(&copier->copies, &copy);
}

static uint32_t copy_path(struct copier *copier, uint32_t node)
{
    for (uint32_t at = node; at > ROOT_NODE && number_of_copy(copier, at) == NO_CONTEXT;
         at = copier->tree->nodes[at].parent)
        g_array_append_val(copier->path, at);
    for (guint i = copier->path->len; i-- > 0;)
        copy_node(copier, g_array_index(copier->path, uint32_t, i));
    g_array_set_size(copier->path, 0);
    return number_of_copy(copier, node);
}

static GArray *copy_loops(const struct graph *graph)
{
    GArray *keys = NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, graph->looped);
    for (void *label = NULL; g_hash_table_iter_next(&iterator, &label, NULL);) {
        if (label) /* the root has none */
            ARRAY_ADD(&keys, &labels_get(graph->tree.labels, GPOINTER_TO_UINT(label))->key);
    }
    return keys;
}

struct saved_contexts saved_contexts_of(const struct graph *graph, const GPtrArray *held)
{
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) path = g_array_new(false, false, sizeof(uint32_t));
    struct copier copier = {&graph->tree, numbers, path, NULL};
    /* A pointer may be there twice, so all are read before any is written. */
    g_autofree uint32_t *copies = g_new(uint32_t, held->len + 1);
    for (guint i = 0; i < held->len; i++)
        copies[i] = copy_path(&copier, *(const uint32_t *)held->pdata[i]);
    for (guint i = 0; i < held->len; i++)
        *(uint32_t *)held->pdata[i] = copies[i];
    return (struct saved_contexts){copier.copies, graph->looped ? copy_loops(graph) : NULL};
}

void saved_contexts_clear(struct saved_contexts *saved)
{
    g_clear_pointer(&saved->nodes, g_array_unref);
    g_clear_pointer(&saved->looped, g_array_unref);
}

/* It may be from a daemon with other limits, and replay walks up both paths and chains of jumps. */
static void add_within_limits(struct graph *graph, struct child child, uint32_t last_call)
{
    struct tree *tree = &graph->tree;
    uint32_t depth = tree->nodes[child.parent].depth;
    if (depth >= graph->max_depth) {
        graph->overflows++;
        child.parent = ROOT_NODE;
        last_call = NO_CONTEXT;
    }
    if (last_call >= tree->end || depth - tree->nodes[last_call].depth > MAX_JUMPS)
        last_call = NO_CONTEXT;
    tree_add(tree, child, last_call);
}

void saved_contexts_restore(const struct saved_contexts *saved, struct graph *graph)
{
    struct tree *tree = &graph->tree;
    ARRAY_FOR_EACH(const struct saved_context, node, saved->nodes) {
        if (node->label.dso)
            dso_note_reached(node->label.dso);
        struct flow_code code = {node->label.dso, node->bias, node->label.privileged};
        struct child child = {node->parent, tree_intern_code(tree, &code)->index,
                              label_summarize(labels_intern(tree->labels, &node->label))};
        add_within_limits(graph, child, node->last_call);
    }
    ARRAY_FOR_EACH(const struct label_key, key, saved->looped)
        paths_note_loop(graph, labels_intern(tree->labels, key)->number);
    graph_charge(graph);
}

static const struct saved_context *context_at(const struct saved_contexts *saved, uint32_t number)
{
    return &g_array_index(saved->nodes, struct saved_context, number - FIRST_SAVED_CONTEXT);
}

bool saved_contexts_are_valid(const struct saved_contexts *saved, uint32_t node, uint32_t *depth)
{
    uint32_t end = saved_contexts_end(saved);
    if (node >= end || end >= 1 << (TREE_NODE_BITS - 1))
        return false;
    for (uint32_t i = FIRST_SAVED_CONTEXT; i < end; i++) {
        const struct saved_context *context = context_at(saved, i);
        if (context->parent < ROOT_NODE || context->parent >= i || context->last_call > i)
            return false;
    }
    for (*depth = 0; node > ROOT_NODE; node = context_at(saved, node)->parent)
        ++*depth;
    return true;
}
