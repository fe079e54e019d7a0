/*
 * Gives commands to perf while reading its output. The two must be done together, because perf
 * accepts the next command only once it has written its output. It also watches for signals, and
 * for the loss of the daemon. Times are those of g_get_monotonic_time(). Not thread-safe.
 */
#pragma once

#include "client/input/perf/pipe.h"
#include "client/record/child.h"
#include "client/record/perf_process.h"

struct perf_control {
    struct perf_process *perf;
    struct perf_pipe *pipe;
    struct pipe_reader *reader; /* owned by `pipe` */
    struct child *child;
    struct feed *feed;

    bool is_asked_to_end; /* by a signal, or as the child has ended */
    bool has_ended;       /* perf's output has ended, or something has failed */
    GError *error;

    /* The rest is private. */
    int signals; /* a signalfd */
    bool awaits_ack;
    int64_t give_up_at;
    int64_t clock_offsets[2]; /* perf's clock is at least this far ahead of ours; newest first */
};

/* Call this once the fields above are set. It takes over SIGINT, SIGTERM, SIGHUP and SIGCHLD. */
void perf_control_begin(struct perf_control *control);

/* The functions below that return a bool return false once `has_ended` is set. */

/*
 * Reads perf's output until the time `until`, until `bytes` more of trace have come, or until we
 * are asked to end. If `sends`, it also sends what it reads to the daemon.
 */
bool perf_control_wait(struct perf_control *control, int64_t until, uint64_t bytes, bool sends);

/* Returns when perf has carried out the command. */
bool perf_control_command(struct perf_control *control, const char *command);

/* Reads all the records that the kernel had given perf when perf last answered a command. */
bool perf_control_catch_up(struct perf_control *control);

bool perf_control_send(struct perf_control *control);

/* Has perf stop, and reads to the end. Signals then have their usual effect again. */
void perf_control_end(struct perf_control *control);

/*
 * Estimates the position of the present moment. It may be too early, but is never too late, and
 * gets closer as more records are read.
 */
int64_t perf_control_position_now(const struct perf_control *control);
