/*
 * Where records stand in time.
 *
 * A record's position is its time in nanoseconds or, in a recording without times, its number.
 * Records do not come in that order, because perf empties the buffers of the CPUs one after
 * another. One sweep of all the buffers is a round, and a record can be up to one round late.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

enum {
    /* Records this close together are taken to have had no user code running between them. */
    PERF_SAME_KERNEL_ENTRY_NS = 500 * 1000
};

/* How far a recording has been read. Only recording.c changes it. */
struct perf_positions {
    guint round;             /* how many rounds have ended */
    int64_t record_count;    /* how many records have been read */
    int64_t earliest;        /* the first position above 0 that was read */
    int64_t latest;          /* the highest position that was read */
    int64_t latest_of_units; /* the same, among the trace event's own records */
    int64_t complete;        /* every record up to this position has been read */
};

/* Compares structs whose first member is a position. It is for GLib's sort, which is stable. */
static inline int perf_positions_compare(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a;
    int64_t right = *(const int64_t *)b;
    return (left > right) - (left < right);
}
