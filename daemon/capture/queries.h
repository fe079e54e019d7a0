/* A capture's stacks and profile, in the shapes of the interface file. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/render/profile_writer.h"

struct question {
    const struct filter *filter;
    struct profile_options options; /* stacks go by its naming and its size */

    uint64_t bookmark; /* if not 0, a profile has only what this bookmark has not yet read */
    /* A view gives the stacks at the end of its span. This leaves out threads that did not run in
     * it. */
    bool needs_run_in_span;
};

/*
 * These add each thread's Stack to an open array, or the Profile under a key. Once the text is
 * longer than `max_size` they leave things out, and it must not be used.
 *
 * They are for a worker, because they wait for replay jobs and for names. They never wait for both
 * at once: each thread's stack or counts are copied under its lock, and named after that is let go.
 */
void capture_write_stacks(struct capture *capture, const struct question *question,
                          struct json_writer *json);
void capture_write_profile(struct capture *capture, const struct question *question,
                           struct json_writer *json, const char *key);

/* Adds a Profile for each capture to an open array. This also sums over them, if that is asked. */
void captures_write_profiles(const GPtrArray *captures, const struct question *question,
                             struct json_writer *json);
