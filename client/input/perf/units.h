/*
 * The trace units of a recording. A unit is the hardware that traces one CPU. What else there is to
 * know about it depends on the trace format, which keeps that itself. Not thread-safe.
 */
#pragma once

#include "client/input/perf/trace_format.h"

struct perf_unit {
    int32_t cpu;
    guint index; /* in the list */
    bool has_traced;
    guint first_round; /* in which it traced */
};

struct perf_units {
    const struct perf_trace_format *format; /* NULL until AUXTRACE_INFO has been read */
    void *format_state;
    GPtrArray *list;    /* struct perf_unit */
    GHashTable *by_cpu; /* points into the list */

    /* The format sets these. Each is true only if it holds for every unit. */
    bool have_timestamps;
    bool count_kernel_time;    /* their timestamps come from the kernel's counter */
    bool kernel_is_hypervisor; /* so trace at a lower exception level is a guest's */

    /* Other records show these. */
    bool has_raw_trace;
    bool has_foreign_tids; /* perf is in a PID namespace, while trace has the host's thread IDs */
};

struct perf_units *perf_units_new(void);
void perf_units_free(struct perf_units *units);

/* Chooses the format by the body of an AUXTRACE_INFO record, and has it add the units. */
bool perf_units_read(struct perf_units *units, struct cursor *body, GError **error);

/* The CPU must not have a unit yet. */
void perf_units_add(struct perf_units *units, int32_t cpu);

/* NULL if the CPU has no unit. */
struct perf_unit *perf_units_find(const struct perf_units *units, int32_t cpu);
