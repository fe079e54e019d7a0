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
 * If the daemon refuses just this image, that is only a warning, which names `source`.
 * *outcome, unless that is NULL, is set to the daemon's answer.
 */
bool feed_image(struct feed *feed, const struct auxtrace_image *image, const char *source,
                enum auxtrace_result *outcome, GError **error);

/*
 * Asks whether the daemon has the image, and to keep it until the next sideband watermark. Set
 * *has_image to whether it was sent, as a private daemon releases nothing and is not asked.
 */
bool feed_renew_image(struct feed *feed, const char *path, const char *build_id, bool *has_image,
                      GError **error);

/*
 * Sends one uninterrupted period of trace, whose bytes are the concatenated spans. It is sent in
 * parts of up to 1 MiB, so that the daemon can start at once. The trace watermark goes with the
 * last part.
 */
bool feed_trace(struct feed *feed, const struct auxtrace_aux *aux,
                const struct auxtrace_bytes *spans, size_t span_count, GError **error);
