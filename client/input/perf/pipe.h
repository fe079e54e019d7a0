/* Reads what `perf record -o -` writes, and sends it on round by round, in bounded memory. */
#pragma once

#include "client/input/common/format.h"
#include "client/input/perf/recording.h"

/* One thread. */
struct perf_pipe;

/*
 * Takes the inflow, which is at its header, and reads until that describes the trace. If
 * `knows_stops`, tracing is off at first, and the caller is to say whenever it has been stopped.
 */
struct perf_pipe *perf_pipe_open(struct pipe_reader *reader, const struct input_options *options,
                                 bool knows_stops, GError **error);
void perf_pipe_free(struct perf_pipe *pipe);

/* What has been read so far. */
struct perf_recording *perf_pipe_recording(const struct perf_pipe *pipe);

/* An input with the pipe's timing, which lacks only its functions. */
struct input perf_pipe_describe(const struct perf_pipe *pipe);

/* The calls below are made between these two, while it borrows the feed. */
void perf_pipe_begin(struct perf_pipe *pipe, struct feed *feed);
void perf_pipe_end(struct perf_pipe *pipe);

/* Waits for one record. False at the end too, with no error. */
bool perf_pipe_read(struct perf_pipe *pipe, GError **error);

/* Sends what is ready, if a round has ended or the caller has vouched since the last call. */
bool perf_pipe_send_round(struct perf_pipe *pipe, GError **error);

/* Says that every record up to the position has been read. */
void perf_pipe_note_complete(struct perf_pipe *pipe, int64_t position);

/* Says that tracing was turned off, no earlier than the position, and that all trace has been read.
 */
void perf_pipe_note_stop(struct perf_pipe *pipe, int64_t position);

/* Whether a sink may still hold trace from the position or before, as of what was last sent. */
bool perf_pipe_awaits_trace(const struct perf_pipe *pipe, int64_t position);

/* Promises nothing new, but lets a daemon that tires of waiting decode all that there is. */
bool perf_pipe_send_rest(struct perf_pipe *pipe, GError **error);

/* Sends all that is left, at the end. */
bool perf_pipe_finish(struct perf_pipe *pipe, GError **error);
