#include "daemon/replay/graph/paths.h"

#include "daemon/replay/stack/places.h"

enum {
    /* How far up the path to look for the same function, to tell that a call is recursive. */
    RECURSION_REACH = 64,
    MAX_JUMP_CHAIN = 16,
};

/* Whether the place is in the node's function. */
static bool is_in(const struct node *node, const struct place *place)
{
    const struct function *function = node->function;
    struct flow_code code = place_code(place);
    if (!node->parent || !flow_codes_equal(node->code, &code))
        return false;
    return function ? place->offset - function->offset < function->size : !place_function(place);
}

static struct node child_like(struct graph *graph, struct node *parent, const struct place *place,
                              uint64_t site, enum entry_kind entry)
{
    struct flow_code code = place_code(place);
    return (struct node){
        .parent = parent,
        .code = graph_intern_code(graph, &code),
        .function = place_function(place),
        .site = site,
        .entry = (uint8_t)entry,
        .mode = place->mode,
    };
}

static bool is_same_function(const struct node *a, const struct node *b)
{
    return a->code == b->code && a->function == b->function;
}

static bool is_recursive(const struct node *callee)
{
    const struct node *above = callee->parent;
    for (unsigned i = 0; above->parent && i < RECURSION_REACH; i++, above = above->parent) {
        if (is_same_function(above, callee))
            return true;
    }
    return false;
}

/*
 * The node of what runs on top of the frame. Recursive calls and interrupts are not told apart by
 * their sites, or the tree would have a node for nearly every one.
 */
static struct node *node_above(struct graph *graph, const struct stack_frame *frame,
                               const struct place *place)
{
    bool was_seen = frame_has_place(frame) && frame->kind != FRAME_UNSEEN_EXCEPTION;
    enum entry_kind unseen = frame->kind == FRAME_ROOT ? ENTRY_FIRST : ENTRY_UNSEEN;
    struct node like =
        child_like(graph, frame->context, place, NO_SITE, was_seen ? ENTRY_CALL : unseen);
    if (was_seen && !frame->is_async && !is_recursive(&like))
        like.site = frame->resume.offset - frame->call_size;
    return graph_node(graph, &like);
}

/* Gives every frame a context. A frame with no place, such as a hole, has that of the one below. */
static void fill_contexts(struct graph *graph, struct stack *stack)
{
    stack->frames->context = graph->root;
    struct stack_frame *frame = stack->top;
    while (!frame->context)
        frame--;
    for (; frame < stack->top; frame++) {
        struct place site = frame_site(frame + 1);
        frame[1].context =
            frame_has_place(frame + 1) ? node_above(graph, frame, &site) : frame->context;
    }
}

/*
 * The node for a function that is reached by a jump. As a rule it hangs from the function that
 * jumped. But an interpreter's handlers jump to each other in endless orders, and each order would
 * be a new path. So once a jump has led back to a function in the chain, or the chain is long, each
 * further target hangs straight from the function that was last called.
 */
static struct node *jump(struct graph *graph, struct node *last_call, const struct node *wanted)
{
    struct node like = *wanted;
    like.last_call = last_call;
    unsigned length = 0;
    for (struct node *node = like.parent; node->depth > last_call->depth; node = node->parent) {
        if (is_same_function(node, &like) && node->entry == like.entry) {
            last_call->jumps_loop = true;
            return node;
        }
        length++;
    }
    if (last_call->jumps_loop || length >= MAX_JUMP_CHAIN) {
        if (is_same_function(last_call, &like))
            return last_call;
        like.parent = last_call;
        like.site = NO_SITE;
    }
    return graph_node(graph, &like);
}

/*
 * Finds the target's function among the jumps since the last call; or NULL. A jump back into the
 * middle of such a function continues its node.
 */
static struct node *find_in_chain(struct node *node, const struct place *target)
{
    for (const struct node *last_call = node->last_call;; node = node->parent) {
        if (is_in(node, target))
            return node;
        if (node->depth <= last_call->depth)
            return NULL;
    }
}

static uint64_t site_in(const struct node *node, const struct place *source)
{
    return source && is_in(node, source) ? source->offset : NO_SITE;
}

/* Nothing was called, so the thread is still in the node's function, or has jumped out of it. */
static struct path go_on(struct graph *graph, struct node *node, const struct arrival *arrival)
{
    const struct place *target = arrival->target;
    if (is_in(node, target))
        return (struct path){.node = node};
    bool is_start = place_starts_function(target);
    struct node *earlier = is_start ? NULL : find_in_chain(node, target);
    if (earlier)
        return (struct path){.node = earlier};
    struct node like = child_like(graph, node, target, site_in(node, arrival->source),
                                  is_start ? ENTRY_JUMP : ENTRY_MIDDLE);
    return (struct path){jump(graph, node->last_call, &like), true, NULL};
}

/*
 * A return that matches no call, as of a thunk or a hook, is shown as a jump from the returning
 * function. But if that function was entered in its middle, the target becomes a child of the
 * function that jumped there, and the returning function is shown as called once by the target.
 */
static struct path follow_unmatched_return(struct graph *graph, struct node *caller,
                                           const struct arrival *arrival)
{
    struct node *returning = arrival->before;
    /* A trampoline runs once for each of the tail calls that were hooked. That is no loop. */
    if (returning->entry == ENTRY_RETURN && is_in(returning, arrival->target))
        return (struct path){returning, true, NULL};
    bool strayed = returning->entry == ENTRY_MIDDLE;
    struct node *parent = strayed ? returning->parent : returning;
    struct node like =
        child_like(graph, parent, arrival->target, site_in(parent, arrival->source), ENTRY_RETURN);
    struct path path = {jump(graph, caller->last_call, &like), true, NULL};
    if (strayed) {
        like = child_like(graph, path.node, arrival->source, NO_SITE, ENTRY_UNSEEN);
        path.returned_from = graph_node(graph, &like);
    }
    return path;
}

struct path paths_follow(struct graph *graph, struct stack *stack, const struct arrival *arrival)
{
    fill_contexts(graph, stack);
    struct path path = {0};
    if (!stack->context)
        path = (struct path){node_above(graph, stack->top, arrival->target), true, NULL};
    else if (arrival->outcome == OUTCOME_DIVERTED && arrival->before && arrival->source)
        path = follow_unmatched_return(graph, stack->context, arrival);
    else
        path = go_on(graph, stack->context, arrival);
    stack->context = path.node;
    return path;
}
