/* The slowest calls that sinks have seen, each as a sample with its callchain. Any worker may call.
 */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/pass/queues/subscriber.h"
#include "daemon/render/json_writer.h"

struct slowest_calls;

/* It keeps `count` of them, and stops changing once their text is longer than `max_size`. */
struct slowest_calls *slowest_calls_new(size_t count, struct naming naming, size_t max_size);
void slowest_calls_free(struct slowest_calls *slowest);

/* For one replay job. It borrows its arguments, and the request must have `call_chains`. */
struct sink *slowest_calls_open_sink(struct slowest_calls *slowest,
                                     const struct sink_request *request,
                                     const struct sink_setup *setup);
void slowest_calls_close_sink(struct sink *sink);

/* Adds "slowest" and "untimed" to the open object. Call it once, when all sinks are closed. */
void slowest_calls_write(struct slowest_calls *slowest, struct json_writer *json);
