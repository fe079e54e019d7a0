/* Reads what `perf record -o -` writes, and sends it on round by round, in bounded memory. */
#pragma once

#include "client/input/format.h"
#include "client/input/perf/recording.h"

/* One thread. */
typedef struct perf_pipe PerfPipe;

/*
 * Takes the inflow, which is at its header, and reads until that describes the trace. If
 * `knows_stops`, tracing is off at first, and the caller is to say whenever it has been stopped.
 */
PerfPipe *perf_pipe_open(PipeReader *reader, const struct input_options *options, bool knows_stops,
                         GError **error);
void perf_pipe_free(PerfPipe *pipe);

/* What has been read so far. */
PerfRecording *perf_pipe_recording(const PerfPipe *pipe);

/* An input with the pipe's timing, which lacks only its functions. */
Input perf_pipe_describe(const PerfPipe *pipe);

/* The calls below are made between these two, while it borrows the feed. */
void perf_pipe_begin(PerfPipe *pipe, Feed *feed);
void perf_pipe_end(PerfPipe *pipe);

/* Waits for one record. False at the end too, with no error. */
bool perf_pipe_read(PerfPipe *pipe, GError **error);

/* Sends what is ready, if a round has ended or the caller has vouched since the last call. */
bool perf_pipe_send_round(PerfPipe *pipe, GError **error);

/* Says that every record up to the position has been read. */
void perf_pipe_note_complete(PerfPipe *pipe, int64_t position);

/* Says that tracing was turned off, no earlier than the position, and that all trace has been read.
 */
void perf_pipe_note_stop(PerfPipe *pipe, int64_t position);

/* Whether a sink may still hold trace from the position or before, as of what was last sent. */
bool perf_pipe_awaits_trace(const PerfPipe *pipe, int64_t position);

/* Promises nothing new, but lets a daemon that tires of waiting decode all that there is. */
bool perf_pipe_send_rest(PerfPipe *pipe, GError **error);

/* Sends all that is left, at the end. */
bool perf_pipe_finish(PerfPipe *pipe, GError **error);
