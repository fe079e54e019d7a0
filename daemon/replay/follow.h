/* The part of a replayer that takes a thread from place to place. For replayer.c. */
#pragma once

#include "daemon/replay/replayer.h"

/* Returns false if it stopped before the run's end, because the sampler must wait. */
bool follow_execution(struct replayer *replayer, const struct flow *flow,
                      struct flow_execution *execution);

/* Ends the thread's open branch or exception at a place where no block of its own follows. */
void follow_arrive(struct replayer *replayer, const struct place *target);

/* As follow_arrive(), but with no sample: the edge has been given as the end of trace. */
void follow_arrive_unseen(struct replayer *replayer, const struct place *target);

/* Gives the edge with which trace ends, and counts it. */
void follow_end_trace(struct replayer *replayer);

/* Finds the thread's node, now that its stack has changed. `source` may be NULL. */
struct path follow_find_node(struct replayer *replayer, enum outcome outcome,
                             const struct place *source, const struct place *target);

/* The instruction that it executed last, or at which it took an exception. */
struct place follow_last_place(const struct replayer *replayer);

void follow_set_time(struct replayer *replayer, struct flow_time time);
