#include "client/record/perf_command.h"

#include <string.h>

#include "client/record/host.h"

#define ADVICE "install perf 6.1 or later, which Debian calls linux-perf, or name it with --perf"

enum {
    MIB = 1 << 20,
    /* perf's own choices, with and without the right to lock memory. */
    USUAL_BUFFER_BYTES = 4 * MIB,
    SMALL_BUFFER_BYTES = 128 << 10,
    LARGEST_BUFFER_BYTES = 64 * MIB,
    ALL_BUFFERS_BYTES = 512 * MIB,
    /* A snapshot must fit the daemon's history, or its end would push out its start. */
    SNAPSHOT_BYTES = 128 * MIB,
    /*
     * Stacks lack their outer frames until a burst's first sample, so we sample often. But perf
     * takes a command only when it finds all its buffers empty, so more CPUs need a longer period.
     */
    SHORTEST_SAMPLE_PERIOD_NS = 500 * 1000,
    SAMPLE_PERIOD_NS_PER_CPU = 50 * 1000,
};

static bool read_version(struct perf_program *program, GError **error)
{
    const char *arguments[] = {program->path, "version", NULL};
    g_autofree char *output = NULL;
    g_autofree char *complaint = NULL;
    g_autoptr(GError) failure = NULL;
    g_spawn_sync(NULL, (char **)arguments, NULL, G_SPAWN_DEFAULT, NULL, NULL, &output, &complaint,
                 NULL, &failure);
    const char *number = output ? strstr(output, "perf version ") : NULL;
    if (number) {
        char *rest = NULL;
        program->major = (unsigned)g_ascii_strtoull(number + strlen("perf version "), &rest, 10);
        program->minor = *rest == '.' ? (unsigned)g_ascii_strtoull(rest + 1, NULL, 10) : 0;
        return true;
    }
    /* Ubuntu's perf is a script, which says what to install. */
    const char *said = failure ? failure->message : g_strstrip(complaint);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                "no perf: %s does not give perf's version%s%.*s: " ADVICE, program->path,
                *said ? ", and says " : "", (int)strcspn(said, "\n"), said);
    return false;
}

static bool is_at_least(const struct perf_program *program, unsigned major, unsigned minor)
{
    return program->major != major ? program->major > major : program->minor >= minor;
}

bool perf_program_find(const char *given, struct perf_program *program, GError **error)
{
    program->path = g_find_program_in_path(given ?: "perf");
    if (!program->path) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, "no perf: %s %s: " ADVICE,
                    given ?: "it", given ? "is not a program" : "is not on the PATH");
        return false;
    }
    if (!read_version(program, error))
        return false;
    if (!is_at_least(program, 6, 1))
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                    "%s is perf %u.%u, which is too old: " ADVICE, program->path, program->major,
                    program->minor);
    return is_at_least(program, 6, 1);
}

const char *perf_command_why_no_snapshots(const struct trace_hardware *hardware)
{
    if (!hardware->can_overwrite)
        return "the kernel's driver cannot take snapshots on these cores";
    if (hardware->holds_little)
        return "the sinks hold too little for a snapshot";
    return host_allows_large_buffers() ? NULL : "perf may lock too little memory for a snapshot";
}

bool perf_command_takes_snapshots(const struct trace_hardware *hardware,
                                  const struct perf_target *target)
{
    return target->keeps_only && !perf_command_why_no_snapshots(hardware);
}

/* Shared hardware that traces whole CPUs is always drained by the same one: the last to stop. */
static bool snapshot_has_every_cpu(const struct trace_hardware *hardware,
                                   const struct perf_target *target)
{
    return perf_command_takes_snapshots(hardware, target) &&
           (!hardware->shares_buffers || target->pid);
}

/*
 * A shared sink puts the trace of all its CPUs in any one CPU's buffer, so each buffer must be
 * large.
 */
uint64_t perf_command_buffer_bytes(const struct trace_hardware *hardware,
                                   const struct perf_target *target)
{
    if (!host_allows_large_buffers())
        return SMALL_BUFFER_BYTES;
    uint64_t bytes = hardware->holds_little ? USUAL_BUFFER_BYTES : LARGEST_BUFFER_BYTES;
    while (bytes > USUAL_BUFFER_BYTES && bytes * hardware->cpus->len > ALL_BUFFERS_BYTES)
        bytes /= 2;
    guint buffers = (target->cpus ?: hardware->cpus)->len;
    while (snapshot_has_every_cpu(hardware, target) && bytes > SMALL_BUFFER_BYTES &&
           bytes * buffers > SNAPSHOT_BYTES)
        bytes /= 2;
    return bytes;
}

static char *format_cpus(const GArray *cpus)
{
    GString *text = g_string_new(NULL);
    const int32_t *numbers = (const void *)cpus->data;
    for (guint first = 0, last = 0; first < cpus->len; first = ++last) {
        while (last + 1 < cpus->len && numbers[last + 1] == numbers[last] + 1)
            last++;
        g_string_append_printf(text, first > 0 ? ",%d" : "%d", numbers[first]);
        if (last > first)
            g_string_append_printf(text, "-%d", numbers[last]);
    }
    return g_string_free(text, false);
}

static char *format_trace_event(const struct trace_hardware *hardware, bool has_kernel)
{
    GString *event = g_string_new(hardware->driver->event_name);
    g_string_append_c(event, '/');
    hardware->driver->add_event_terms(hardware, event);
    g_string_append_printf(event, "name=" TRACE_EVENT "/%s", has_kernel ? "" : "u");
    return g_string_free(event, false);
}

static char *format_stacks_event(const GArray *cpus)
{
    return g_strdup_printf("cpu-clock/period=%u,call-graph=fp,name=" STACKS_EVENT "/u",
                           MAX(SAMPLE_PERIOD_NS_PER_CPU * cpus->len, SHORTEST_SAMPLE_PERIOD_NS));
}

static char *format_buffer_size(uint64_t bytes)
{
    return bytes >= MIB ? g_strdup_printf(",%uM", (unsigned)(bytes / MIB))
                        : g_strdup_printf(",%uK", (unsigned)(bytes >> 10));
}

/* Takes ownership of the value. */
static void add_option(GStrvBuilder *words, const char *option, char *value)
{
    g_strv_builder_add_many(words, option, value, NULL);
    g_free(value);
}

GStrv perf_command_build(const struct perf_program *program, const struct trace_hardware *hardware,
                         const struct perf_target *target)
{
    const GArray *cpus = target->cpus ?: hardware->cpus;
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, program->path, "record", "-o", "-", NULL);
    add_option(words, "-e", format_trace_event(hardware, target->has_kernel));
    /* Samples would go on all the time, for trace that is nearly all overwritten. */
    if (perf_command_takes_snapshots(hardware, target))
        g_strv_builder_add(words, "--snapshot=e"); /* e: also as perf ends */
    else
        add_option(words, "-e", format_stacks_event(cpus));
    if (target->pid)
        g_strv_builder_add_many(words, "-p", target->pid, NULL);
    else if (target->cpus || hardware->cpus->len < hardware->online_cpus)
        add_option(words, "-C", format_cpus(cpus));
    else
        g_strv_builder_add(words, "-a");
    if (host_allows_large_buffers())
        add_option(words, "-m", format_buffer_size(perf_command_buffer_bytes(hardware, target)));
    /* Without --user-callchains, a newer kernel wants the right to see kernel addresses. */
    g_strv_builder_add_many(words, "--user-callchains", "--switch-events", "--sample-cpu",
                            "--buildid-mmap", "-D", "-1", NULL);
    add_option(words, "--control", g_strdup_printf("fd:%d,%d", PERF_CONTROL_FD, PERF_ACK_FD));
    return g_strv_builder_end(words);
}

bool perf_command_misses_cpus(const struct perf_program *program,
                              const struct trace_hardware *hardware,
                              const struct perf_target *target)
{
    const GArray *cpus = target->cpus ?: hardware->cpus;
    return !target->pid && cpus->len < hardware->online_cpus && !is_at_least(program, 6, 7);
}
