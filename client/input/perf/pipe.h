/*
 * Reads what `perf record -o -` writes, and sends it on round by round (see positions.h). Trace is
 * sent one round after its own, because perf may write a record one round late. A copy of trace is
 * kept for at most six rounds, so memory is bounded.
 *
 * The caller runs the loop, so that it can wait for other things too. from_pipe.c does so for a
 * perf that the user started, and client/record for one that it controls. Not thread-safe.
 */
#pragma once

#include "client/input/common/format.h"
#include "client/input/perf/recording.h"

struct perf_pipe;

/*
 * Takes ownership of the reader, which is at perf's header, and reads until perf has described the
 * trace. If `knows_stops`, tracing is off at first, and the caller will report each stop.
 */
struct perf_pipe *perf_pipe_open(struct pipe_reader *reader, const struct input_options *options,
                                 bool knows_stops, GError **error);
void perf_pipe_free(struct perf_pipe *pipe);

/* What has been read so far. It belongs to the pipe. */
struct perf_recording *perf_pipe_recording(const struct perf_pipe *pipe);

/* An input with the pipe's timing. The caller fills in its functions. */
struct input perf_pipe_describe(const struct perf_pipe *pipe);

/* The pipe borrows the feed between these two calls. All the calls below need it. */
void perf_pipe_begin(struct perf_pipe *pipe, struct feed *feed);
void perf_pipe_end(struct perf_pipe *pipe);

/* Waits for one record. At the end of the pipe it returns false, with no error. */
bool perf_pipe_read(struct perf_pipe *pipe, GError **error);

/*
 * Sends what is ready. It does nothing unless a round has ended, or one of the functions below has
 * noted something, since the last send.
 */
bool perf_pipe_send_round(struct perf_pipe *pipe, GError **error);

/* Says that every record up to the position has been read. */
void perf_pipe_note_complete(struct perf_pipe *pipe, int64_t position);

/*
 * Says that tracing was turned off at the position or later, and that all its records have been
 * read. Returns a position that is not before any of them.
 */
int64_t perf_pipe_note_stop(struct perf_pipe *pipe, int64_t position);

/*
 * In snapshot mode, call one of these two after each stop, with its position. The first says that a
 * snapshot has since been taken and read. The second says that none will be, and must come before
 * the next send: that trace waits for a later snapshot, and no stack is carried past its end. It
 * also gives up the trace up to `expired`, which is an earlier stop.
 */
void perf_pipe_note_snapshot(struct perf_pipe *pipe, int64_t stopped);
void perf_pipe_note_no_snapshot(struct perf_pipe *pipe, int64_t stopped, int64_t expired);

/* Whether, at the last send, the hardware may still have held trace from the position or before. */
bool perf_pipe_awaits_trace(const struct perf_pipe *pipe, int64_t position);

/*
 * Sends what is waiting, but leaves the watermarks where they are. It is for a pipe that has gone
 * quiet: once the daemon stops waiting for the watermarks, it can decode all that there is.
 */
bool perf_pipe_send_rest(struct perf_pipe *pipe, GError **error);

/* Sends all that is left, at the end. */
bool perf_pipe_finish(struct perf_pipe *pipe, GError **error);
