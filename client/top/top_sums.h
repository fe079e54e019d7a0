/*
 * What top knows of each capture's functions and threads. It adds up the daemon's readings, and
 * keeps nothing else of them, so a refresh costs no more for a large call tree.
 */
#pragma once

#include "client/live/poll_result.h"

struct top_sums;

/* Weights are instructions, or else nanoseconds. */
struct top_sums *top_sums_new(bool weighs_time);
void top_sums_free(struct top_sums *sums);

/* Changes the parameters of a poll to ask for no more than it needs. */
void top_sums_ask(const struct top_sums *sums, json_t *parameters);

/*
 * Takes the poll's readings, and forgets the captures that it lacks. Nothing of the first poll is
 * recent. If a reading is malformed, this fails, and the capture's next one will be whole.
 */
bool top_sums_add(struct top_sums *sums, struct poll_result *polled, GError **error);

/* Its strings are valid until the sums change. */
struct top_function {
    const char *name;
    const char *dso; /* or NULL */
    int64_t calls;
    int64_t self;
    int64_t total;
};

/* A new array of struct top_function for these captures, with the highest `self` first. */
GArray *top_sums_functions(const struct top_sums *sums, const struct poll_result *shown,
                           bool is_recent);

/* The nanoseconds of a ThreadStatus of a capture, if time is weighed. */
int64_t top_sums_thread_time(const struct top_sums *sums, const json_t *status,
                             const json_t *thread, bool is_recent);

/* Whether time is weighed, and code has run in these captures, but none with timestamps. */
bool top_sums_lack_time(const struct top_sums *sums, const struct poll_result *shown);
