/*
 * Talks to perf while reading its output, which perf must be able to write before it takes the
 * next command. Times are g_get_monotonic_time()'s. One thread.
 */
#pragma once

#include "client/input/perf/pipe.h"
#include "client/record/child.h"
#include "client/record/perf_process.h"

struct perf_control {
    struct perf_process *perf;
    struct perf_pipe *pipe;
    struct pipe_reader *reader; /* the pipe's */
    struct child *child;
    struct feed *feed;

    bool is_asked_to_end; /* by a signal, or as the child has ended */
    bool has_ended;       /* perf's output has, or something has failed */
    GError *error;

    /* The rest is private. */
    int signals; /* a signalfd */
    bool awaits_ack;
    int64_t give_up_at;
    int64_t clock_offsets[2]; /* perf's clock is at least this far ahead of ours; newest first */
};

/* Call once the fields above are set. It takes over the signals that would end us. */
void perf_control_begin(struct perf_control *control);

/* All of these return false once the link has ended. */

/* Reads, and if `sends` sends, until the time, this much more trace, or a request to end. */
bool perf_control_wait(struct perf_control *control, int64_t until, uint64_t bytes, bool sends);

/* Returns when perf has carried it out. */
bool perf_control_command(struct perf_control *control, const char *command);

/* Reads all that the kernel had given perf when it last answered. */
bool perf_control_catch_up(struct perf_control *control);

bool perf_control_send(struct perf_control *control);

/* Has perf stop, and reads to the end. Signals then have their usual effect again. */
void perf_control_end(struct perf_control *control);

/* A position that is not after now. It is the nearer, the more records there have been. */
int64_t perf_control_position_now(const struct perf_control *control);
