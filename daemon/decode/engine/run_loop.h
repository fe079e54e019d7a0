/*
 * The loop that most trace goes through. Each round takes the next address from the batch, from the
 * return stack or from the last run, looks up the runs that the next decisions lead through, and
 * appends their words to the flow. It does just what the follower would have done, and stops at
 * anything unusual.
 */
#pragma once

#include "daemon/decode/engine/batch.h"

/* Goes as far as it can, which may be nowhere. An item that is never due must end each list. */
void run_loop_follow(struct follower *follower, const struct batch *batch,
                     struct batch_progress *done);
