/* The part of a replayer that takes a thread from place to place. For replayer.c. */
#pragma once

#include "daemon/replay/replayer.h"

/* Returns false if it stopped before the run's end, because the sampler must wait. */
bool walk_run(struct replayer *replayer, const struct flow *flow, struct flow_run *run);

/* Ends the thread's open branch or exception at a place where no block of its own follows. */
void walk_arrive(struct replayer *replayer, const struct place *target);

/* As walk_arrive(), but with no sample: the edge has been given as the end of trace. */
void walk_arrive_unseen(struct replayer *replayer, const struct place *target);

/* Gives the edge with which trace ends, and counts it. */
void walk_end_trace(struct replayer *replayer);

/* Finds the thread's node, now that its stack has changed. `source` may be NULL. */
struct path walk_follow(struct replayer *replayer, enum outcome outcome, const struct place *source,
                        const struct place *target);

/* The instruction that it executed last, or at which it took an exception. */
struct place walk_last_place(const struct replayer *replayer);

void walk_set_time(struct replayer *replayer, struct flow_time time);
