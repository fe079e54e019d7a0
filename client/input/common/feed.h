/* libauxtrace as the readers use it: with GError, warnings and progress. One thread. */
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

/* Turns the result of a call on the agent into an error in CONNECTION_ERROR's domain. */
bool feed_check(const struct feed *feed, enum auxtrace_result result, GError **error);

bool feed_units(struct feed *feed, const struct auxtrace_unit *units, size_t count, GError **error);
bool feed_sideband(struct feed *feed, const struct auxtrace_sideband *record, GError **error);

/* A refusal of the image alone is a warning that names `source`. `accepted` may be NULL. */
bool feed_image(struct feed *feed, const struct auxtrace_image *image, const char *source,
                bool *accepted, GError **error);

/*
 * Sends one uninterrupted stretch of trace, which is the spans joined, in parts that the daemon
 * can start on at once. The trace watermark goes with the last part.
 */
bool feed_trace(struct feed *feed, const struct auxtrace_aux *aux,
                const struct auxtrace_bytes *spans, size_t span_count, GError **error);
