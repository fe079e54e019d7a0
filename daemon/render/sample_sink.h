/* The sink of a subscriber that gets its samples as JSON. */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/pass/queues/subscriber.h"
#include "daemon/render/shared_slots.h"

/*
 * For one replay job. It writes records into batches, sends each to the subscriber when it is full,
 * and passes the subscriber's back-pressure on to replay. A large batch goes in one of the slots if
 * it can. They may be NULL. It borrows all its arguments.
 */
struct sink *sample_sink_new(struct subscriber *subscriber, const struct naming *naming,
                             struct shared_slots *slots, struct sink_setup *setup);

/* Sends the last batch, and frees the sink. */
void sample_sink_finish(struct sink *sink);
