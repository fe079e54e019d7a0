/*
 * How perf was set up for a recording. No single record says so: recording.c fills this in as
 * records show it, and the other files read it. So in a pipe a flag may still change to true.
 */
#pragma once

#include "client/input/common/input_options.h"
#include "client/input/perf/events.h"
#include "client/input/perf/features.h"
#include "client/input/perf/units.h"

struct perf_setup {
    const struct input_options *options;
    const char *name; /* of the file or pipe, for messages */
    struct perf_events *events;
    struct perf_features *features;
    struct perf_units *units;

    bool per_thread;    /* each thread has a ring buffer, rather than each CPU */
    bool follows_tasks; /* perf follows chosen threads, and tracing stops as they leave a CPU */
    bool sees_untraced_cpus; /* a switch record has come from a CPU that has no unit */

    /* Which kinds of record have been seen. */
    bool has_switches;
    bool has_starts;
    bool has_aux_records;
    bool has_copies;
    bool has_time_conv;
    struct auxtrace_clock time_conv;
};

/* The clock that turns the trace's timestamps into positions, or NULL. */
const struct auxtrace_clock *perf_setup_clock(const struct perf_setup *setup);

/* Whether trace is ordered by its own timestamps. */
bool perf_setup_has_timestamps(const struct perf_setup *setup);

/* Whether every switch between threads has a record. */
bool perf_setup_records_switches(const struct perf_setup *setup);

/* Whose ring buffer a record is about: its CPU's or, in per-thread mode, its thread's. */
int32_t perf_setup_ring(const struct perf_setup *setup, int32_t cpu, int32_t tid);

/*
 * Whether trace has come without any of the kernel's records about it. `perf inject -b` holds those
 * back until the end. It still passes on FINISHED_ROUND, which then says nothing about their order.
 */
bool perf_setup_holds_records_back(const struct perf_setup *setup);
