#include "client/input/perf/setup.h"

const struct auxtrace_clock *perf_setup_clock(const struct perf_setup *setup)
{
    static const struct auxtrace_clock identity = {.mult = 1};
    if (!setup->events->timed || setup->options->ignore_timestamps)
        return NULL;
    if (setup->options->trust_timestamps)
        return setup->has_time_conv ? &setup->time_conv : &identity;
    /* TIME_CONV always converts to perf's own clock, even if the records are on another. */
    bool converts =
        setup->has_time_conv && setup->units->count_kernel_time && !setup->events->has_own_clock;
    return converts ? &setup->time_conv : NULL;
}

bool perf_setup_has_timestamps(const struct perf_setup *setup)
{
    return !setup->options->ignore_timestamps && setup->units->have_timestamps;
}

bool perf_setup_records_switches(const struct perf_setup *setup)
{
    return setup->has_switches || setup->events->records_switches;
}

int32_t perf_setup_ring(const struct perf_setup *setup, int32_t cpu, int32_t tid)
{
    return setup->per_thread ? tid : cpu;
}

bool perf_setup_holds_records_back(const struct perf_setup *setup)
{
    return setup->has_copies && !setup->has_starts && !setup->has_aux_records;
}
