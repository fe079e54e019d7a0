/* Decides which node a thread is in, after its stack has taken a step. */
#pragma once

#include "daemon/replay/graph/graph.h"

struct arrival {
    enum outcome outcome;
    struct node *before;        /* or NULL */
    const struct place *source; /* the last instruction; or NULL */
    const struct place *target;
};

struct path {
    struct node *node;
    bool is_entered; /* a new activation of it begins */
    /* A function that returned unmatched after a jump into it, to be shown as called; or NULL. */
    struct node *returned_from;
};

/* Also fills in the contexts that the stack lacks. */
struct path paths_follow(struct graph *graph, struct stack *stack, const struct arrival *arrival);

bool paths_is_in(const struct node *node, const struct place *place);
