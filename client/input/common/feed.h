/*
 * A feed is how the reader of an input sends to the daemon. It wraps libauxtrace's agent, to give
 * errors as GError, to cut trace into parts and to report progress. input_push() owns it. Not
 * thread-safe.
 */
#pragma once

#include "client/input/common/input_options.h"
#include "client/lib/auxtrace.h"

struct feed {
    struct auxtrace_agent *agent;
    const struct input_options *options;
    const struct pipe_reader *pipe; /* the pipe that is being read, or NULL */
    uint64_t total_bytes;           /* of trace; 0 if not known */
    uint64_t sent_bytes;
};

/* Checks the result of a call on the agent. An error is in CONNECTION_ERROR's domain. */
bool feed_check(const struct feed *feed, enum auxtrace_result result, GError **error);

bool feed_units(struct feed *feed, const struct auxtrace_unit *units, size_t count, GError **error);
bool feed_sideband(struct feed *feed, const struct auxtrace_sideband *record, GError **error);

/*
 * If the daemon refuses just this image, that is only a warning, which names `source`, and
 * *accepted is set to false. `accepted` may be NULL.
 */
bool feed_image(struct feed *feed, const struct auxtrace_image *image, const char *source,
                bool *accepted, GError **error);

/*
 * Sends one uninterrupted period of trace, whose bytes are the concatenated spans. It is sent in
 * parts of up to 1 MiB, so that the daemon can start at once. The trace watermark goes with the
 * last part.
 */
bool feed_trace(struct feed *feed, const struct auxtrace_aux *aux,
                const struct auxtrace_bytes *spans, size_t span_count, GError **error);
