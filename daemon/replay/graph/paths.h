/*
 * Decides which node of the call graph a thread is in, after its stack has taken a step.
 *
 * The path to that node differs from the callchain in three ways. A function that is left by a jump
 * stays in the path. Contexts are told apart by their call sites, except for recursive calls and
 * interrupts. And after a loss, or a return from the outermost known function, counting goes on
 * under a new child of the root, while earlier counts stay where they are.
 *
 * Until a new loop is noted, a step from one node always leads to the same node, so cells keep it.
 */
#pragma once

#include "daemon/replay/graph/graph.h"
#include "daemon/replay/stack/stack.h"

/* The step that the stack has taken. */
struct arrival {
    enum outcome outcome;
    uint32_t before;            /* the node that the thread was in; or NO_CONTEXT */
    const struct place *source; /* the last instruction; or NULL */
    const struct place *target;
};

/* Where the step has led. */
struct path {
    uint32_t node;
    bool is_entered; /* the function is entered, and does not merely continue */
    /*
     * Usually NO_CONTEXT. Else it is a function that was jumped into, and whose return matched no
     * call. It is counted as one call from `node`.
     */
    uint32_t returned_from;
};

/* Finds or makes the node. It also gives a context to each frame of the stack that lacks one. */
struct path paths_follow(struct graph *graph, struct stack *stack, const struct arrival *arrival);

/*
 * The same for two plain cases, which need no stack. The child has the node that the thread was in
 * as its parent, and the label of the link that it took.
 */
uint32_t paths_call(struct graph *graph, struct child callee);
struct path paths_jump_out(struct graph *graph, struct child target);

/* Says that the jumps under a call with this label have come round in a loop. */
void paths_note_loop(struct graph *graph, uint32_t label);
