/*
 * Takes a thread through an execution. Its words go through fast_path.c, as many at a time as
 * nobody needs to see more closely. A run is looked at block by block only if it has a sample, or
 * is near a time that someone is waiting for. For replayer.c.
 */
#pragma once

#include "daemon/replay/follow_state.h"

/*
 * The thread's clock must have been set to the execution's stamp. The execution is cut down to what
 * is left of it. Returns false if that is something, because a sink wants a pause.
 */
bool follow_execution(struct follow_state *follow, const struct flow *flow,
                      struct flow_execution *execution);

/* See graph_merge_cold(). */
void follow_merge_cold(struct follow_state *follow);
