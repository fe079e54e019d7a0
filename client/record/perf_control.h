/*
 * Gives commands to perf while reading its output. The two cannot be separated, as perf takes the
 * next command only once it has written its output. It also watches for signals, and for the loss
 * of the daemon. Times are those of g_get_monotonic_time(). One thread.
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
    bool has_ended;       /* perf's output has ended, or something has failed */
    GError *error;

    /* The rest is private. */
    int signals; /* a signalfd */
    bool awaits_ack;
    int64_t give_up_at;
    int64_t clock_offsets[2]; /* perf's clock is at least this far ahead of ours; newest first */
};

/* Call once the fields above are set. It takes over the signals that would end us. */
void perf_control_begin(struct perf_control *control);

/* Those below that return a bool return false once `has_ended` is set. */

/*
 * Reads until the time, until this much more trace has come, or until we are asked to end. If
 * `sends`, it also sends what it reads.
 */
bool perf_control_wait(struct perf_control *control, int64_t until, uint64_t bytes, bool sends);

/* Returns when perf has carried out the command. */
bool perf_control_command(struct perf_control *control, const char *command);

/* Reads all that the kernel had given perf when it last answered. */
bool perf_control_catch_up(struct perf_control *control);

bool perf_control_send(struct perf_control *control);

/* Has perf stop, and reads to the end. Signals then have their usual effect again. */
void perf_control_end(struct perf_control *control);

/* Estimates the present position, never too late. More records make the estimate closer. */
int64_t perf_control_position_now(const struct perf_control *control);
