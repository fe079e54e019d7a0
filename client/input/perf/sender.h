/*
 * Sends what has been read of a recording to the daemon. A mapping is of no use without its code,
 * so each is passed to the module that finds that kind of code: see code/ and kernel/. Only the
 * feed's thread may call.
 */
#pragma once

#include "client/input/common/feed.h"
#include "client/input/perf/aux_ranges.h"
#include "client/input/perf/positions.h"
#include "client/input/perf/sideband_queue.h"

struct perf_sender;

/* Borrows its arguments. `directory` is where the recording's file is, or NULL for a pipe. */
struct perf_sender *perf_sender_new(struct feed *feed, const struct perf_setup *setup,
                                    const struct perf_positions *positions,
                                    struct perf_sideband_queue *sideband, const char *directory);
void perf_sender_free(struct perf_sender *sender);
typedef struct perf_sender PerfSender;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfSender, perf_sender_free)

/* `units` is an array of struct auxtrace_unit that have not been sent before. */
bool perf_sender_send_units(struct perf_sender *sender, const GArray *units, GError **error);

/* Sends the queue's sideband and samples up to a position. INT64_MAX also empties the queue. */
bool perf_sender_send_sideband(struct perf_sender *sender, int64_t until, GError **error);

bool perf_sender_send_range(struct perf_sender *sender, const struct perf_aux_ranges *ranges,
                            guint index, struct auxtrace_watermarks watermarks, GError **error);

/* Warns of the trace that was skipped for lack of a usable unit. */
void perf_sender_finish(const struct perf_sender *sender);
