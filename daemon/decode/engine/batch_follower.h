/* Gives a batch to a follower: by runs where it can, and else one item at a time. */
#pragma once

#include "daemon/decode/engine/batch.h"

/* The calling thread's batch, for a front end to fill. It lasts until the thread ends. */
struct batch *batch_follower_own_batch(void);

/*
 * The follower must know its thread, and have no `pick_block`. If it loses its sync, the rest of
 * the batch is left, and the cursor's `byte` is at the start of the packet that it had reached.
 */
void batch_follower_follow(struct follower *follower, struct batch *batch);
