/*
 * Takes a thread from block to block, in its stack and its call graph. The first time that a branch
 * is taken in a context, the stack's rules decide what it does. If it will do the same every time,
 * it becomes a link in the graph, and from then on fast_path.c follows it. For replayer.c.
 */
#pragma once

#include "daemon/replay/follow_state.h"

/* Returns false if it stopped before the execution's end, because a sink wants a pause. */
bool follow_execution(struct follow_state *follow, const struct flow *flow,
                      struct flow_execution *execution);

/*
 * Completes the pending branch or exception (see follow_state.h) at a target where this thread has
 * no block next, as at an exception or a switch.
 */
void follow_arrive(struct follow_state *follow, const struct place *target);

/* As follow_arrive(), but with no record, because follow_end_trace() has made one. */
void follow_arrive_unseen(struct follow_state *follow, const struct place *target);

/* Makes the branch record with which trace ends, and counts the branch. */
void follow_end_trace(struct follow_state *follow);

/* Finds the thread's node, now that its stack has changed. `source` may be NULL. */
struct path follow_find_node(struct follow_state *follow, enum outcome outcome,
                             const struct place *source, const struct place *target);

void follow_set_time(struct follow_state *follow, struct flow_time time);

/* The instruction that the thread executed last, or at which it took an exception. */
struct place follow_last_place(const struct follow_state *follow);

/* The thread's stack at that instruction. The caller clears it. */
struct saved_stack follow_last_stack(const struct follow_state *follow);
