/*
 * Parses the records of a perf.data file or pipe, and sorts out what they say.
 *
 * perf writes records in the order in which it finds them, while the daemon needs them in order of
 * time. So each record goes to one of the parts below, to wait there. from_file.c reads all records
 * and then sends everything. pipe.c sends what it can after each round. Both do so like this:
 *
 * 1. coverage.h turns the marks (mark.h) into more sideband: switches, and threads that ran
 *    untraced.
 * 2. aux_queue.h cuts the trace into ranges.
 * 3. order.h, or for a pipe trace_watermark.h, works out how old the unsent trace can be.
 * 4. sender.h sends the sideband, with the code that it names, and the ranges.
 *
 * One thread does all of this.
 */
#pragma once

#include "client/input/perf/aux_queue.h"
#include "client/input/perf/mark.h"
#include "client/input/perf/sideband_queue.h"

/* It owns all its parts. Give other modules only the parts that they need. */
struct perf_recording {
    struct perf_records *records;
    struct perf_setup setup;
    struct perf_positions positions;
    struct perf_sideband_queue *sideband;
    struct perf_aux_queue *aux;
    GArray *marks;              /* struct perf_mark, as they were read */
    struct perf_parser *parser; /* private to recording.c */
};

/* Takes ownership of the records, and borrows the options. */
struct perf_recording *perf_recording_new(struct perf_records *records,
                                          const struct input_options *options);
void perf_recording_free(struct perf_recording *recording);

/* Sets a function that is called with each later mark, as soon as the mark is read. */
typedef void (*perf_mark_observer)(const struct perf_mark *mark, void *user_data);
void perf_recording_observe_marks(struct perf_recording *recording, perf_mark_observer observer,
                                  void *user_data);

/* Parses the record that was read last. After an error, nothing more can be decoded. */
bool perf_recording_add(struct perf_recording *recording, struct perf_record *record,
                        GError **error);

/* Ends the current round. Call it yourself if the writer sends no FINISHED_ROUND. */
void perf_recording_end_round(struct perf_recording *recording);

/*
 * Says that every record up to the position has been read, although no round has ended to show it.
 */
void perf_recording_note_complete(struct perf_recording *recording, int64_t position);

/* Says that all records have been read, and warns of those that were lost or skipped. */
void perf_recording_finish(struct perf_recording *recording);

/* Fails, and says what the recording holds instead, if it has no trace units. */
bool perf_recording_check_units(const struct perf_recording *recording, GError **error);

bool perf_recording_has_samples(const struct perf_recording *recording);
bool perf_recording_has_losses(const struct perf_recording *recording);

/* How full the buffers that several units share have been. */
struct perf_buffer_use {
    uint64_t most_bytes;
    bool has_wrapped; /* one was too full, and lost trace */
};

/* Covers the records that were read since the last call. */
struct perf_buffer_use perf_recording_take_buffer_use(struct perf_recording *recording);
