/*
 * The AUX records, and perf's copies of trace (AUXTRACE records), that wait to be cut into ranges:
 * see aux_ranges.h. For a file, all are cut at its end. In a pipe, an AUX record waits until perf
 * has copied its bytes, and until no record that ended earlier can still come. Not thread-safe.
 */
#pragma once

#include "client/input/perf/aux_ranges.h"
#include "client/input/perf/positions.h"

struct perf_aux_queue;

/* Borrows both. */
struct perf_aux_queue *perf_aux_queue_new(const struct perf_setup *setup,
                                          const struct perf_positions *positions);
void perf_aux_queue_free(struct perf_aux_queue *queue);

void perf_aux_queue_add_record(struct perf_aux_queue *queue, struct perf_aux_record record);
void perf_aux_queue_add_copy(struct perf_aux_queue *queue, struct perf_aux_copy copy);

/* Gives the latest position as a horizon to each record from before `round` that has none. */
void perf_aux_queue_set_horizons(struct perf_aux_queue *queue, guint round);

/* Sets the horizon of every record up to `positions->complete` to that position. */
void perf_aux_queue_note_complete(struct perf_aux_queue *queue);

/* Kernels before 4.1 wrote no AUX records. This makes one up for each copy from before `round`. */
void perf_aux_queue_describe_copies(struct perf_aux_queue *queue, guint round);

/* The result of the last cut. It belongs to the queue. */
struct perf_aux_ranges *perf_aux_queue_ranges(const struct perf_aux_queue *queue);

/* Cuts all the records of a file, in the order in which they were read. */
void perf_aux_queue_cut_all(struct perf_aux_queue *queue);

/* The rest is for pipes. */

enum perf_send_reason {
    PERF_ROUND_ENDED,
    PERF_PIPE_IS_QUIET, /* so records do not wait for earlier ones */
    PERF_PIPE_ENDED,    /* so records wait for nothing */
};

/* Cuts the records that need not wait, in order of position. Returns whether there were any. */
bool perf_aux_queue_cut_ready(struct perf_aux_queue *queue, enum perf_send_reason reason);

/*
 * Says that perf has taken a snapshot, and that it has been read. The records up to the position
 * then wait no longer, as no later snapshot will have their bytes.
 */
void perf_aux_queue_note_snapshot(struct perf_aux_queue *queue, int64_t position);

/* Forgets the records up to the position, so that their trace is never sent. */
void perf_aux_queue_give_up(struct perf_aux_queue *queue, int64_t position);

struct perf_waiting_trace {
    guint records;
    uint64_t bytes;
};

/* Counts the records that wait, and that ended after the position. */
struct perf_waiting_trace perf_aux_queue_count_after(const struct perf_aux_queue *queue,
                                                     int64_t position);

/* The earliest position of what still waits, or INT64_MAX. */
int64_t perf_aux_queue_earliest(const struct perf_aux_queue *queue);

/*
 * Forgets the copies that have been used up, or are too old to be used. Returns the lowest file
 * offset of those that remain, or UINT64_MAX.
 */
uint64_t perf_aux_queue_forget_copies(struct perf_aux_queue *queue);
