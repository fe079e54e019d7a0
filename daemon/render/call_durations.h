/*
 * How long the calls of each function took, for GetCalls. Every duration is kept, so that the
 * percentiles are exact, and what that takes counts as profile bytes. Any worker may call.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/names/naming.h"
#include "daemon/render/json_writer.h"
#include "daemon/replay/sink/sink.h"

struct call_durations;

struct call_durations *call_durations_new(struct budget *budget);
void call_durations_free(struct call_durations *durations);

/* For one replay job. It borrows both. The second adds what it has got, and frees it. */
struct sink *call_durations_open_sink(struct call_durations *durations,
                                      const struct sink_request *request);
void call_durations_close_sink(struct sink *sink);

/*
 * Adds "functions" and "untimed" to the open object, while the captures still exist. It fails if
 * the budget ran out.
 */
bool call_durations_write(struct call_durations *durations, const struct naming *naming,
                          bool with_histograms, struct json_writer *json, GError **error);
