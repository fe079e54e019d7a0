/*
 * The counts of a call graph that has stopped growing, packed into about a tenth of its memory.
 * They can be copied out as they are, or added to a graph. A frozen graph points to the machine's
 * dsos and blocks, and must not outlive them. It never changes, so any thread may read it.
 */
#pragma once

#include "daemon/replay/graph/graph.h"

struct frozen;

/* It is charged to the graph's budget. */
struct frozen *frozen_new(const struct graph *graph);
void frozen_free(struct frozen *frozen);

/*
 * Adds its counts to a graph. With `anywhere`, the addresses at which code was mapped are ignored,
 * so that processes of one program share nodes.
 */
void frozen_add_to(const struct frozen *frozen, struct graph *graph, bool anywhere);

/* As graph_copy_profile() would have given. */
struct thread_profile *frozen_copy_profile(const struct frozen *frozen, struct profile_parts parts);
