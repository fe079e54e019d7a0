/*
 * Turns a thread's way through its call graph into a record for each call, made when the call ends.
 * It keeps one open call for each node on the path from the root, and compares that path with each
 * new one.
 */
#pragma once

#include "daemon/replay/graph/paths.h"
#include "daemon/replay/samples/sampler.h"

/* Empty when zeroed. One thread at a time may use it. */
struct call_log {
    GArray *open; /* by depth; NULL while nobody wants the records */
};

void call_log_clear(struct call_log *log);

/* Opens the calls on the path to the node, which may be NULL. */
void call_log_start(struct call_log *log, struct sampler *sampler, struct node *node);

/*
 * The thread is now in the path's node or, if that is NULL, nowhere. Ends and opens calls to match.
 */
void call_log_move(struct call_log *log, struct sampler *sampler, const struct path *path,
                   const struct arrival *arrival);
