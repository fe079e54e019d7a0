#include "daemon/replay/graph/paths.h"

#include "daemon/replay/stack/places.h"

#include <string.h>

enum {
    /* How far up the path to look for the same function, to tell that a call is recursive. */
    RECURSION_REACH = 64,
    MAX_JUMP_CHAIN = 16,
};

typedef uint32_t four_functions __attribute__((vector_size(16)));

static const struct node *node_at(const struct graph *graph, uint32_t index)
{
    return &graph->tree.nodes[index];
}

/* Whether the place is in the node's function. */
static bool is_in(const struct graph *graph, uint32_t node, const struct place *place)
{
    struct flow_code code = place_code(place);
    if (node_at(graph, node)->code == NO_CODE ||
        !flow_codes_equal(&tree_code_of(&graph->tree, node)->linked.code, &code))
        return false;
    const struct function *function = tree_label_of(&graph->tree, node)->key.function;
    return function ? place->offset - function->offset < function->size : !place_function(place);
}

static struct child child_at(struct graph *graph, uint32_t parent, const struct place *place,
                             uint64_t site, enum entry_kind entry)
{
    struct flow_code code = place_code(place);
    return (struct child){parent, tree_intern_code(&graph->tree, &code)->index,
                          label_summarize(labels_of_place(graph->tree.labels, place, site, entry))};
}

static struct label_summary without_site(const struct graph *graph, struct label_summary label)
{
    return label_summarize(labels_get(graph->tree.labels, label.number)->without_site);
}

static bool is_same_function(const struct node *node, struct child child)
{
    return node->function == child.label.function && node->code == child.code;
}

/*
 * For a context with no node. Past the depth limit, its function gets one under the root instead.
 */
static uint32_t add_node(struct graph *graph, struct child child, uint32_t last_call)
{
    if (G_LIKELY(node_at(graph, child.parent)->depth < graph->max_depth))
        return tree_add(&graph->tree, child, last_call);
    graph->overflows++;
    struct label_key key = labels_get(graph->tree.labels, child.label.number)->key;
    key.site = NO_OFFSET;
    key.entry = ENTRY_UNSEEN;
    child = (struct child){ROOT_NODE, child.code,
                           label_summarize(labels_intern(graph->tree.labels, &key))};
    return tree_find_or_add(&graph->tree, child, NO_CONTEXT);
}

static uint32_t find_or_add_node(struct graph *graph, struct child child, uint32_t last_call)
{
    return tree_find(&graph->tree, child) ?: add_node(graph, child, last_call);
}

/*
 * Makes the known path end at the node. Mostly it is nearly that already. Entry RECURSION_REACH is
 * for depth 1, and those before it are zero, so that a search need not stop at the root.
 */
static void know_path_to(struct graph *graph, uint32_t index)
{
    struct known_path *path = &graph->path;
    uint32_t depth = node_at(graph, index)->depth;
    if (G_UNLIKELY(depth >= path->capacity)) {
        path->capacity = 2 * depth + 16;
        path->nodes = g_renew(uint32_t, path->nodes, path->capacity);
        path->functions = g_renew(uint32_t, path->functions, RECURSION_REACH + path->capacity);
        memset(path->functions, 0, RECURSION_REACH * sizeof *path->functions);
    }
    uint32_t length = depth;
    for (; depth > 0 && (depth > path->length || path->nodes[depth - 1] != index); depth--) {
        path->nodes[depth - 1] = index;
        path->functions[RECURSION_REACH + depth - 1] = node_at(graph, index)->function;
        index = node_at(graph, index)->parent;
    }
    path->length = length;
}

/* Every new context needs this, and following 64 parents would take longer than all the rest. */
static bool is_recursive(struct graph *graph, struct child callee)
{
    know_path_to(graph, callee.parent);
    const struct known_path *path = &graph->path;
    const uint32_t *nearest = path->functions + path->length;
    four_functions found = {0};
#pragma GCC unroll 16
    for (unsigned i = 0; i < RECURSION_REACH; i += 4) {
        four_functions functions;
        memcpy(&functions, nearest + i, sizeof functions);
        found |= (four_functions)(functions == callee.label.function);
    }
    if (!(found[0] | found[1] | found[2] | found[3]))
        return false;
    /* One file may be mapped twice. */
    for (unsigned i = RECURSION_REACH; i-- > 0;) {
        if (nearest[i] == callee.label.function &&
            node_at(graph, path->nodes[path->length + i - RECURSION_REACH])->code == callee.code)
            return true;
    }
    return false;
}

/*
 * Recursive calls are not told apart by their sites, or the tree would have a node for nearly each.
 */
uint32_t paths_call(struct graph *graph, struct child callee)
{
    uint32_t node = tree_find(&graph->tree, callee);
    if (node != NO_CONTEXT)
        return node;
    if (!is_recursive(graph, callee))
        return add_node(graph, callee, NO_CONTEXT);
    callee.label = without_site(graph, callee.label);
    return find_or_add_node(graph, callee, NO_CONTEXT);
}

/* The node of what runs on top of the frame. An interrupt can come anywhere, so it has no site. */
static uint32_t node_above(struct graph *graph, const struct stack_frame *frame,
                           const struct place *place)
{
    bool was_seen = frame_has_place(frame) && frame->kind != FRAME_UNSEEN_EXCEPTION;
    if (was_seen && !frame->is_async)
        return paths_call(graph, child_at(graph, frame->context, place,
                                          frame->resume.offset - frame->call_size, ENTRY_CALL));
    enum entry_kind unseen = frame->kind == FRAME_ROOT ? ENTRY_FIRST : ENTRY_UNSEEN;
    return find_or_add_node(
        graph, child_at(graph, frame->context, place, NO_OFFSET, was_seen ? ENTRY_CALL : unseen),
        NO_CONTEXT);
}

/* Gives every frame a context. A frame with no place, such as a hole, has that of the one below. */
static void fill_contexts(struct graph *graph, struct stack *stack)
{
    stack->frames->context = ROOT_NODE;
    struct stack_frame *frame = stack->top;
    while (frame->context == NO_CONTEXT)
        frame--;
    for (; frame < stack->top; frame++) {
        struct place site = frame_site(frame + 1);
        frame[1].context =
            frame_has_place(frame + 1) ? node_above(graph, frame, &site) : frame->context;
    }
}

static bool has_looped(const struct graph *graph, const struct node *called)
{
    return graph->looped && g_hash_table_contains(graph->looped, GUINT_TO_POINTER(called->label));
}

void paths_note_loop(struct graph *graph, uint32_t label)
{
    graph->looped = graph->looped ?: g_hash_table_new(NULL, NULL);
    if (g_hash_table_add(graph->looped, GUINT_TO_POINTER(label)))
        graph_drop_cells(graph);
}

/*
 * The node for a function that is reached by a jump. As a rule it hangs from the function that
 * jumped. But an interpreter's handlers jump to each other in endless orders, and each order would
 * be a new path. So once a jump has led back to a function in the chain, or the chain is long, each
 * target hangs straight from the function that was last called.
 *
 * The result must not depend on which nodes exist, since a checkpoint keeps only the loops.
 */
static uint32_t jump(struct graph *graph, uint32_t last_call, struct child target)
{
    const struct node *called = node_at(graph, last_call);
    bool is_loop = has_looped(graph, called);
    uint32_t known = is_loop ? NO_CONTEXT : tree_find(&graph->tree, target);
    if (known != NO_CONTEXT)
        return known;

    unsigned length = 0;
    for (uint32_t index = target.parent; node_at(graph, index)->depth > called->depth; length++) {
        const struct node *node = node_at(graph, index);
        if (is_same_function(node, target) && node->entry == target.label.entry) {
            paths_note_loop(graph, called->label);
            return index;
        }
        index = node->parent;
    }
    if (!is_loop && length < MAX_JUMP_CHAIN)
        return add_node(graph, target, last_call);
    if (is_same_function(called, target))
        return last_call;
    return find_or_add_node(
        graph, (struct child){last_call, target.code, without_site(graph, target.label)},
        last_call);
}

/*
 * Finds the target's function among the jumps since the last call; or NO_CONTEXT. A jump back into
 * the middle of such a function continues its node.
 */
static uint32_t find_in_chain(const struct graph *graph, struct child target)
{
    const struct node *called = node_at(graph, node_at(graph, target.parent)->last_call);
    for (uint32_t index = target.parent;; index = node_at(graph, index)->parent) {
        if (is_same_function(node_at(graph, index), target))
            return index;
        if (node_at(graph, index)->depth <= called->depth)
            return NO_CONTEXT;
    }
}

struct path paths_jump_out(struct graph *graph, struct child target)
{
    uint32_t earlier =
        target.label.entry == ENTRY_MIDDLE ? find_in_chain(graph, target) : NO_CONTEXT;
    if (earlier != NO_CONTEXT)
        return (struct path){.node = earlier};
    return (struct path){jump(graph, node_at(graph, target.parent)->last_call, target), true,
                         NO_CONTEXT};
}

static uint64_t site_in(const struct graph *graph, uint32_t node, const struct place *source)
{
    return source && is_in(graph, node, source) ? source->offset : NO_OFFSET;
}

/* Nothing was called, so the thread is still in the node's function, or has jumped out of it. */
static struct path go_on(struct graph *graph, uint32_t node, const struct arrival *arrival)
{
    const struct place *target = arrival->target;
    if (is_in(graph, node, target))
        return (struct path){.node = node};
    return paths_jump_out(graph,
                          child_at(graph, node, target, site_in(graph, node, arrival->source),
                                   place_starts_function(target) ? ENTRY_JUMP : ENTRY_MIDDLE));
}

/*
 * A return that matches no call, as of a thunk or a hook, is shown as a jump from the returning
 * function. But if that function was entered in its middle, the target becomes a child of the
 * function that jumped there, and the returning function is shown as called once by the target.
 */
static struct path follow_unmatched_return(struct graph *graph, uint32_t caller,
                                           const struct arrival *arrival)
{
    struct node returning = *node_at(graph, arrival->before);
    /* A trampoline runs once for each of the tail calls that were hooked. That is no loop. */
    if (returning.entry == ENTRY_RETURN && is_in(graph, arrival->before, arrival->target))
        return (struct path){arrival->before, true, NO_CONTEXT};
    bool strayed = returning.entry == ENTRY_MIDDLE;
    uint32_t parent = strayed ? returning.parent : arrival->before;
    struct child target = child_at(graph, parent, arrival->target,
                                   site_in(graph, parent, arrival->source), ENTRY_RETURN);
    struct path path = {jump(graph, node_at(graph, caller)->last_call, target), true, NO_CONTEXT};
    if (strayed)
        path.returned_from = find_or_add_node(
            graph, child_at(graph, path.node, arrival->source, NO_OFFSET, ENTRY_UNSEEN),
            NO_CONTEXT);
    return path;
}

struct path paths_follow(struct graph *graph, struct stack *stack, const struct arrival *arrival)
{
    fill_contexts(graph, stack);
    struct path path = {0};
    if (stack->context == NO_CONTEXT)
        path = (struct path){node_above(graph, stack->top, arrival->target), true, NO_CONTEXT};
    else if (arrival->outcome == OUTCOME_DIVERTED && arrival->before && arrival->source)
        path = follow_unmatched_return(graph, stack->context, arrival);
    else
        path = go_on(graph, stack->context, arrival);
    stack->context = path.node;
    return path;
}
