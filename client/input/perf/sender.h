/* Sends what has been read of a recording, with the code that it names. One thread. */
#pragma once

#include "client/input/common/feed.h"
#include "client/input/perf/aux_ranges.h"

struct perf_sender;

/* Borrows both. `directory` is where the recording's file is, or NULL for a pipe. */
struct perf_sender *perf_sender_new(struct feed *feed, struct perf_recording *recording,
                                    const char *directory);
void perf_sender_free(struct perf_sender *sender);
typedef struct perf_sender PerfSender;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfSender, perf_sender_free)

/* Declares units, an array of struct auxtrace_unit that were settled just now. */
bool perf_sender_send_units(struct perf_sender *sender, const GArray *units, GError **error);

/*
 * Sends sideband and samples in order, up to a position. With INT64_MAX it also empties the
 * recording's arrays; otherwise they must not change until the next call.
 */
bool perf_sender_send_sideband(struct perf_sender *sender, int64_t until, GError **error);

bool perf_sender_send_range(struct perf_sender *sender, const struct perf_aux_ranges *ranges,
                            guint index, struct auxtrace_watermarks watermarks, GError **error);

/* Warns of trace that belongs to no declared unit. */
void perf_sender_finish(const struct perf_sender *sender);
