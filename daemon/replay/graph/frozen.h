/*
 * The counts of a call graph that is no longer growing, in about a tenth of its memory. It borrows
 * from the machine. It never changes, so any thread may read it.
 */
#pragma once

#include "daemon/replay/graph/graph.h"

struct frozen;

/* It is charged to the graph's budget. */
struct frozen *frozen_new(const struct graph *graph);
void frozen_free(struct frozen *frozen);

/* Adds its counts to a graph. With `anywhere`, where in memory the code was does not matter. */
void frozen_add_to(const struct frozen *frozen, struct graph *graph, bool anywhere);
