/* Copies a thread's state to a struct saved_replay, and back. For replayer.c. */
#pragma once

#include "daemon/replay/follow_state.h"
#include "daemon/replay/saved_replay.h"

/* The graph must not be frozen, unless the thread is in no node. */
void follow_save(const struct follow_state *follow, struct saved_replay *saved);

/* For a thread that has taken no step. See replayer_restore() for `blocks`. */
void follow_restore(struct follow_state *follow, const struct saved_replay *saved,
                    struct block_cache *blocks);
