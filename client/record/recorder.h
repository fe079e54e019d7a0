/*
 * The input of `auxtrace record`, which controls a running perf. It turns tracing on and off, and
 * keeps the sideband going, so that the daemon always knows which code is mapped. When to trace is
 * left to bursts.h or snapshots.h. Times are those of g_get_monotonic_time(). Not thread-safe.
 */
#pragma once

#include "client/input/common/format.h"
#include "client/record/missed_exits.h"
#include "client/record/perf_control.h"

struct recorder;

/* The input borrows what it points to. */
struct recorder_setup {
    struct perf_process *perf;
    struct child *child; /* is released once tracing is on, and ends the recording */
    /* Traces until the recording is to end. Tracing is off at first, and may be left on. */
    void (*run)(struct recorder *recorder);
    double budget;                /* in percent of one core, or 0 */
    uint64_t shared_buffer_bytes; /* 0 unless CPUs share their buffers */
    bool misses_other_cpus;       /* perf has no sideband from CPUs that it does not trace */
    bool has_foreign_tids;
    bool *was_asked_to_end; /* is set if a signal, or the child's exit, ended the recording */
};

/* Only recorder.c changes its members, other than `control`. */
struct recorder {
    struct input input;
    struct recorder_setup setup;
    struct perf_control control;
    struct missed_exits *missed_exits; /* or NULL */
    bool is_tracing;
    int64_t began;  /* when tracing first began; 0 before that */
    int64_t traced; /* how long tracing has been on, up to `counted_at` */
    int64_t counted_at;
    int64_t cpu_time;     /* what the capture had cost the daemon at the last recorder_account() */
    int64_t caught_up_to; /* the latest position when we last caught up with perf */
    int64_t stopped_by;   /* the position of the last stop */
    int64_t snapshots_wanted;
    int64_t snapshots_taken;
};

/* Takes ownership of perf's output, and reads until perf has described the trace. */
struct input *recorder_open(const struct recorder_setup *setup, const struct input_options *options,
                            GError **error);

/* Brings `traced` up to date, and returns how much that added. */
int64_t recorder_count_traced_time(struct recorder *recorder);

/* Whether a query was waiting at the last poll. */
bool recorder_is_awaited(const struct recorder *recorder);

/* The functions below return false once perf's output has ended, or something has failed. */

/* Call this regularly. It tells the daemon how long tracing has been on. */
bool recorder_account(struct recorder *recorder);

/* Reads all that the kernel has given perf, and sends it. */
bool recorder_catch_up(struct recorder *recorder);

bool recorder_start_tracing(struct recorder *recorder);

/* Stopping is what drains the hardware. The result is read, and is not yet sent. */
bool recorder_stop_tracing(struct recorder *recorder);

/* For snapshot mode, after a stop. It sends what perf's buffers hold, and tracing starts again. */
bool recorder_take_snapshot(struct recorder *recorder);

/* Asks whether a query is waiting for the newest trace. It does nothing unless that is only kept.
 */
bool recorder_poll(struct recorder *recorder);

/* Tells the daemon that the trace has been sent for which the last poll asked, and polls again. */
bool recorder_answer(struct recorder *recorder);
