/* The machine's trace units and sinks, as sysfs shows them. $SYSFS_PATH moves it, as for perf. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Best first, which is how the kernel chooses too. */
enum sink_kind {
    SINK_TRBE,
    SINK_ETR,
    SINK_ON_CHIP, /* an ETF, an ETB or the like, which holds little */
    SINK_NONE,
};

struct trace_hardware {
    char *directory; /* of the trace event */
    bool has_driver;
    GArray *cpus; /* int32_t, ascending: those with a trace unit */
    guint online_cpus;
    char *shortage;   /* says that some CPUs are left out for lack of trace IDs; or NULL */
    GPtrArray *sinks; /* their names, in order */
    enum sink_kind sink_kind;
    /* These hold for every unit. */
    bool has_timestamps;
    bool has_context_ids;
    bool counts_kernel_time;
};

struct trace_hardware *trace_hardware_find(void);
void trace_hardware_free(struct trace_hardware *hardware);
typedef struct trace_hardware TraceHardware;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TraceHardware, trace_hardware_free)

/* Fails with what is missing and what to do, unless it can trace these. Either may be NULL. */
bool trace_hardware_check(const struct trace_hardware *hardware, const GArray *cpus,
                          const char *pid, GError **error);
