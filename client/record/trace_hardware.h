/*
 * The trace hardware of this machine, as sysfs shows it. $SYSFS_PATH moves sysfs, as it does for
 * perf.
 *
 * Each kind of hardware has a kernel driver that gives perf an event. What differs between them is
 * behind struct trace_driver. Each implementation has a folder of its own beside this file, and is
 * listed in trace_hardware.c. Nothing changes once the hardware has been found.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct trace_hardware {
    const struct trace_driver *driver;
    const char *sysfs;
    char *directory; /* of its event in sysfs, which may not exist */
    guint online_cpus;

    /* The driver sets the rest. */
    void *driver_state;
    GArray *cpus;        /* int32_t, ascending: those that can be traced */
    char *shortage;      /* why CPUs after those cannot be traced despite having units; or NULL */
    bool shares_buffers; /* CPUs share a sink, which is drained only when they all stop */
    bool holds_little;   /* the hardware cannot fill a large buffer */
    bool can_overwrite;  /* its driver works in perf's snapshot mode */
    /* Each of these is true only if it holds for every unit. */
    bool has_timestamps;
    bool has_context_ids;    /* the trace names its threads */
    bool counts_kernel_time; /* the timestamps come from the kernel's counter */
};

struct trace_driver {
    const char *event_name; /* in sysfs, and for perf record -e */

    /* Fills in the hardware, given an array of the online CPUs. Finding nothing is not an error. */
    void (*probe)(struct trace_hardware *hardware, const GArray *online);
    void (*free_state)(void *driver_state);

    /*
     * Fails, saying what to do, if no CPU can be traced, or if `pid` is given and cannot be traced.
     */
    bool (*check)(const struct trace_hardware *hardware, const char *pid, GError **error);

    /* Appends where the trace is stored, to follow "N CPUs have a trace unit, ". */
    void (*describe)(const struct trace_hardware *hardware, GString *text);

    /* Appends the terms that perf's event needs on this hardware, each with a comma after it. */
    void (*add_event_terms)(const struct trace_hardware *hardware, GString *event);
};

extern const struct trace_driver trace_driver_coresight;

/* Never NULL: trace_hardware_check() says what a machine lacks. */
struct trace_hardware *trace_hardware_find(void);
void trace_hardware_free(struct trace_hardware *hardware);
typedef struct trace_hardware TraceHardware;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TraceHardware, trace_hardware_free)

/* Fails, saying what to do, unless it can trace these CPUs or this process. Either may be NULL. */
bool trace_hardware_check(const struct trace_hardware *hardware, const GArray *cpus,
                          const char *pid, GError **error);

/* For drivers: the text of a file in sysfs, trimmed, for the caller to free; or NULL. */
char *trace_hardware_read_text(const char *directory, const char *name);

/* For drivers: sets an error, and evaluates to false. */
#define TRACE_HARDWARE_REFUSE(error, ...)                                                          \
    (g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NODEV, __VA_ARGS__), false)
