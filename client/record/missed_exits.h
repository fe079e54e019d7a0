/*
 * Under -C, a perf before 6.7 has no record of a thread that exits on a CPU that is not traced. The
 * daemon would keep such threads for ever. So this looks in /proc for the threads that perf has
 * seen, and makes up an exit for each that has gone. Not thread-safe.
 */
#pragma once

#include "client/input/perf/mark.h"
#include "client/input/perf/sideband_queue.h"

struct missed_exits;

struct missed_exits *missed_exits_new(void);
void missed_exits_free(struct missed_exits *exits);

/* This is a perf_mark_observer, whose `user_data` is the struct missed_exits. */
void missed_exits_observe(const struct perf_mark *mark, void *user_data);

/* Call this regularly. It adds the exits that it has found to the queue, at the position. */
void missed_exits_report(struct missed_exits *exits, struct perf_sideband_queue *sideband,
                         int64_t position);
