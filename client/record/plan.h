/* What `record` is asked to do, and what the machine has for it. */
#pragma once

#include "client/record/perf_command.h"

struct record_plan {
    struct perf_target target;
    const char *perf_name; /* as given, or NULL */
    double budget;         /* in percent of one core, or 0 */
    struct trace_hardware *hardware;
    struct perf_program perf; /* empty until it has been found */
};
