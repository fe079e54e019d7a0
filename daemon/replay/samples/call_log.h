/* Turns a thread's way through its call graph into a record for each call, as it ends. */
#pragma once

#include "daemon/replay/graph/paths.h"
#include "daemon/replay/samples/sampler.h"

/* Empty when zeroed. One worker at a time may use it. */
struct call_log {
    GArray *open; /* by depth; NULL while nobody wants the records */
};

void call_log_clear(struct call_log *log);

/* Begins with the calls that lead to the node, which may be NULL. */
void call_log_start(struct call_log *log, struct sampler *sampler, struct node *node);

/* The thread is now in the path's node or, if that is NULL, nowhere. */
void call_log_move(struct call_log *log, struct sampler *sampler, const struct path *path,
                   const struct arrival *arrival);
