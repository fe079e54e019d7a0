#include "client/record/check.h"

#include "client/record/host.h"
#include "client/rpc/connection.h"

/* Takes ownership of the text. */
static void write_row(struct output *output, const char *subject, char *text)
{
    output_printf(output, "%-12s", subject);
    output_name(output, text);
    output_text(output, "\n");
    g_free(text);
}

/*
 * Takes ownership of the text, and writes it or else the error. Returns whether there was no error.
 */
static bool write_result(struct output *output, const char *subject, const GError *error,
                         char *text)
{
    write_row(output, subject,
              error ? g_strconcat("LACKING: ", error->message, NULL) : g_strdup(text));
    g_free(text);
    return !error;
}

static char *describe_hardware(const struct trace_hardware *hardware)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%u of %u CPUs have a trace unit, ", hardware->cpus->len,
                    hardware->online_cpus);
    hardware->driver->describe(hardware, text);
    return g_string_free(text, false);
}

static const char *describe_times(const struct trace_hardware *hardware)
{
    if (!hardware->has_timestamps)
        return "the trace has no timestamps, so a sample gets the time of its burst";
    return hardware->counts_kernel_time
               ? "the trace's timestamps are on the kernel's clock"
               : "the trace's timestamps are not on the kernel's clock, so a sample gets the time "
                 "of its burst";
}

static bool check_hardware(const struct record_plan *plan, struct output *output)
{
    const struct trace_hardware *hardware = plan->hardware;
    g_autoptr(GError) error = NULL;
    trace_hardware_check(hardware, plan->target.cpus, plan->target.pid, &error);
    if (!write_result(output, "Hardware", error, describe_hardware(hardware)))
        return false;
    if (hardware->shortage)
        write_row(output, "CPUs", g_strdup(hardware->shortage));
    write_row(output, "Times", g_strdup(describe_times(hardware)));
    bool names_threads = hardware->has_context_ids && !host_is_in_pid_namespace();
    write_row(output, "Threads",
              g_strdup(names_threads ? "by context IDs, or else by switch records"
                                     : "by switch records alone"));
    return true;
}

static bool check_perf(struct record_plan *plan, struct output *output)
{
    g_autoptr(GError) error = NULL;
    const struct perf_program *perf = &plan->perf;
    bool is_found = perf_program_find(plan->perf_name, &plan->perf, &error);
    return write_result(
        output, "perf", error,
        is_found ? g_strdup_printf("%s, version %u.%u", perf->path, perf->major, perf->minor)
                 : NULL);
}

static bool check_permission(const struct record_plan *plan, struct output *output)
{
    g_autoptr(GError) error = NULL;
    host_check_permission(!plan->target.pid, plan->target.has_kernel, &error);
    return write_result(output, "Permission", error, g_strdup("enough"));
}

/* This is only for information: without the memory, the kernel's file can supply the code. */
static void check_kernel(const char *given, struct output *output)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *kcore = given ? g_strdup(given) : host_find_kcore(&error);
    write_row(output, "Kernel",
              error ? g_strconcat(error->message, ", so its code must come from vmlinux", NULL)
                    : g_strconcat("its code comes from ", kcore, NULL));
}

/* This too is only for information, as the daemon may be started later. */
static void check_daemon(const char *given, struct output *output)
{
    g_autoptr(GError) error = NULL;
    const char *path = given ?: connection_default_path();
    connection_free(connection_open(path, &error));
    write_row(output, "Daemon",
              error ? g_strdup(error->message) : g_strconcat("listening at ", path, NULL));
}

static char *describe_keeping(const struct trace_hardware *hardware)
{
    const char *reason = perf_command_why_no_snapshots(hardware);
    return reason ? g_strconcat("all trace is sent to the daemon, as ", reason, NULL)
                  : g_strdup("trace stays in perf's buffers until a snapshot is wanted");
}

static char *join_for_shell(char **words)
{
    GString *line = g_string_new(NULL);
    for (; *words; words++) {
        bool is_plain =
            **words && !(*words)[strspn(*words, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/-_.,:=")];
        g_autofree char *word = is_plain ? g_strdup(*words) : g_shell_quote(*words);
        g_string_append_printf(line, "%s%s", line->len > 0 ? " " : "", word);
    }
    return g_string_free(line, false);
}

bool check_machine(struct record_plan *plan, const char *kcore, const char *socket_path,
                   struct output *output)
{
    bool has_hardware = check_hardware(plan, output);
    bool has_perf = check_perf(plan, output);
    bool is_permitted = check_permission(plan, output);
    if (plan->target.has_kernel)
        check_kernel(kcore, output);
    check_daemon(socket_path, output);
    write_row(output, "Budget",
              plan->budget > 0 ? g_strdup_printf("%g%% of one core", plan->budget)
                               : g_strdup("none"));
    if (has_hardware && plan->target.keeps_only)
        write_row(output, "Keeping", describe_keeping(plan->hardware));
    if (has_hardware && has_perf) {
        g_auto(GStrv) words = perf_command_build(&plan->perf, plan->hardware, &plan->target);
        write_row(output, "Command", join_for_shell(words));
    }
    return has_hardware && has_perf && is_permitted;
}
