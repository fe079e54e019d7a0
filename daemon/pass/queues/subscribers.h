/*
 * The subscribers of one pass. The list has a lock of its own, so that the event loop can change
 * it without waiting for the pass. Any thread may call.
 */
#pragma once

#include "daemon/pass/queues/subscriber.h"
#include "daemon/replay/replayer.h"

struct subscribers;

struct subscribers *subscribers_new(void);
void subscribers_free(struct subscribers *subscribers);

/* The list retains them. */
void subscribers_add(struct subscribers *subscribers, struct subscriber *subscriber);
void subscribers_remove(struct subscribers *subscribers, struct subscriber *subscriber);

/* A new array, which retains them all until it is freed. */
GPtrArray *subscribers_copy(struct subscribers *subscribers);

/*
 * For a replay job, with such a copy. The first opens a sink for each subscriber.
 * The second closes them, which sends their last batches. The setup must last until then.
 */
struct replay_consumers subscribers_open_sinks(const GPtrArray *copy, struct sink_setup *setup);
void subscribers_close_sinks(const GPtrArray *copy, const struct replay_consumers *consumers);

/* Whether replay must wait for one of them to read what it has been sent. */
bool subscribers_hold_replay(struct subscribers *subscribers, bool is_live);

bool subscribers_want_crashes(struct subscribers *subscribers);
