/* Finds perf, and chooses its arguments for this machine. */
#pragma once

#include "client/record/trace_hardware.h"

/* The names that we give the events, so that control commands can refer to them. */
#define TRACE_EVENT "trace"
#define STACKS_EVENT "stacks"

/* The descriptors on which perf takes commands, and answers. */
enum {
    PERF_CONTROL_FD = 3,
    PERF_ACK_FD = 4,
};

struct perf_program {
    char *path;
    unsigned major;
    unsigned minor;
};

/* `given` is a path, a name or NULL. Fails with what to do if that perf is missing or too old. */
bool perf_program_find(const char *given, struct perf_program *program, GError **error);

struct perf_target {
    const GArray *cpus; /* int32_t; or NULL */
    const char *pid;    /* or NULL. With neither, it is the whole machine */
    bool has_kernel;
    bool keeps_only;
};

/* For a keep-only capture: why perf's snapshot mode does not suit this machine, or NULL. */
const char *perf_command_why_no_snapshots(const struct trace_hardware *hardware);

bool perf_command_takes_snapshots(const struct trace_hardware *hardware,
                                  const struct perf_target *target);

/* The size of each CPU's ring buffer, which is also the most that shared hardware can deliver. */
uint64_t perf_command_buffer_bytes(const struct trace_hardware *hardware,
                                   const struct perf_target *target);

/* Returns a new argument vector. perf starts with tracing off, and writes to standard output. */
GStrv perf_command_build(const struct perf_program *program, const struct trace_hardware *hardware,
                         const struct perf_target *target);

/* Whether that command leaves out some CPUs, and this perf is too old to record their sideband. */
bool perf_command_misses_cpus(const struct perf_program *program,
                              const struct trace_hardware *hardware,
                              const struct perf_target *target);
