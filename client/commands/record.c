/* `auxtrace record`: its options, and the order in which it starts and ends things. */
#include <unistd.h>

#include "client/base/terminal.h"
#include "client/record/bursts.h"
#include "client/record/check.h"
#include "client/record/host.h"
#include "client/record/snapshots.h"
#include "client/session/command.h"
#include "proto/wire.h"

enum {
    CPU_WIDE_BUDGET = 10,
    MAX_BUDGET = 100 * 1024,
};

struct record_options {
    gboolean all_cpus;
    char *cpus;
    char *pid;
    gboolean user;
    char *budget_text;
    gboolean check;
    char *perf;

    double budget;
};

#define TEXT(member) OPTION_TEXT(struct record_options, member)
#define FLAG(member) OPTION_FLAG(struct record_options, member)

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 'a', "all-cpus", FLAG(all_cpus), NULL, "trace the whole machine (default)"},
    {OPTIONS_OWN, 'C', "cpu", TEXT(cpus), "LIST", "trace these CPUs, such as 0,4-7"},
    {OPTIONS_OWN, 'p', "pid", TEXT(pid), "PID", "trace this process, until it ends"},
    {OPTIONS_OWN, 0, "user", FLAG(user), NULL, "leave the kernel out"},
    {OPTIONS_OWN, 0, "budget", TEXT(budget_text), "PERCENT",
     "the share of one core that decoding may take\n(default: 10 with -a or -C, else no limit)"},
    {OPTIONS_OWN, 0, "check", FLAG(check), NULL,
     "say what the machine has and lacks, and the\nperf command that would run"},
    {OPTIONS_OWN, 0, "perf", TEXT(perf), "PATH", "the perf to run (default: the one on the PATH)"},
};

static bool check_budget(struct record_options *own, bool has_default, GError **error)
{
    own->budget = has_default ? CPU_WIDE_BUDGET : 0;
    if (!own->budget_text)
        return true;
    char *rest = NULL;
    own->budget = g_ascii_strtod(own->budget_text, &rest);
    if (own->budget > 0 && own->budget <= MAX_BUDGET && (!*rest || g_str_equal(rest, "%")))
        return true;
    return OPTIONS_REFUSE(error, "--budget: '%s' is not a percentage above 0, such as 10 or 2.5",
                          own->budget_text);
}

static bool check_options(struct options *options, GError **error)
{
    struct record_options *own = options->own;
    if ((own->all_cpus != 0) + (own->cpus != NULL) + (own->pid != NULL) +
            (options->command != NULL) >
        1)
        return OPTIONS_REFUSE(error, "give only one of -a, -C, -p and a command");
    if (options->keep_only && own->budget_text)
        return OPTIONS_REFUSE(error, "--budget limits decoding, and --keep-only decodes nothing");
    g_autoptr(GArray) cpus = own->cpus ? filter_read_cpus(own->cpus, error) : NULL;
    return (cpus || !own->cpus) &&
           options_number("--pid", own->pid, 1, INT32_MAX, &(unsigned){0}, error) &&
           check_budget(own, !own->pid && !options->command && !options->keep_only, error);
}

static char *default_name(const struct options *options)
{
    const struct record_options *own = options->own;
    if (options->command)
        return g_path_get_basename(options->command[0]);
    return own->pid ? g_strconcat("pid-", own->pid, NULL) : g_strdup(g_get_host_name());
}

/* If perf failed, its own message says more than our error about its empty output. */
static bool explain_bad_start(const struct record_plan *plan, struct perf_process *perf,
                              GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(GError) refusal = NULL;
    if (!perf->has_closed_output || perf_process_finish(perf, false, &failure))
        return false;
    host_check_permission(!plan->target.pid, plan->target.has_kernel, &refusal);
    g_clear_error(error);
    g_set_error(error, failure->domain, failure->code, "%s%s%s", failure->message,
                refusal ? "\n" : "", refusal ? refusal->message : "");
    return false;
}

static bool run_perf(const struct record_plan *plan, struct session *session, struct child *child,
                     struct output *output, GError **error)
{
    g_auto(GStrv) words = perf_command_build(&plan->perf, plan->hardware, &plan->target);
    g_autoptr(PerfProcess) perf = perf_process_start(words, error);
    if (!perf)
        return false;
    bool was_asked_to_end = false;
    struct recorder_setup setup = {
        .perf = perf,
        .child = child,
        .run = perf_command_takes_snapshots(plan->hardware, &plan->target) ? snapshots_run
                                                                           : bursts_run,
        .budget = plan->budget,
        .shared_buffer_bytes = plan->hardware->shares_buffers
                                   ? perf_command_buffer_bytes(plan->hardware, &plan->target)
                                   : 0,
        .misses_other_cpus = perf_command_misses_cpus(&plan->perf, plan->hardware, &plan->target),
        .has_foreign_tids = host_is_in_pid_namespace(),
        .was_asked_to_end = &was_asked_to_end,
    };
    if (setup.misses_other_cpus)
        terminal_say("a perf before 6.7 does not see the programs that start on CPUs that are not "
                     "traced, so their trace will be gaps");
    session->input = recorder_open(&setup, &session->input_options, error);
    if (!session->input)
        return explain_bad_start(plan, perf, error);
    g_autoptr(json_t) status = session_push(session, false, error);
    if (!status)
        return false;
    session_report_push(session, status, output);
    /* perf ends by itself when the process that it follows ends. */
    return perf_process_finish(perf, was_asked_to_end || plan->target.pid, error);
}

static bool record(struct record_plan *plan, const struct options *options, struct child *child,
                   struct output *output, GError **error)
{
    if (!trace_hardware_check(plan->hardware, plan->target.cpus, plan->target.pid, error) ||
        !perf_program_find(plan->perf_name, &plan->perf, error))
        return false;
    if (plan->hardware->shortage && !plan->target.cpus)
        terminal_say("%s", plan->hardware->shortage);
    struct session *session = session_open(options, error);
    if (!session)
        return false;
    session_name_capture(session, default_name(options));
    struct input_options *input = &session->input_options;
    g_autofree char *kcore = plan->target.has_kernel ? host_find_kcore(NULL) : NULL;
    input->kcore = input->kcore ?: kcore;
    input->is_from_this_machine = true;
    /* perf 6.1 does not record where the timestamps come from, so use what sysfs says. */
    input->trust_timestamps = plan->hardware->counts_kernel_time;

    bool is_done = !options->command || child_start(child, options->command, error);
    g_autofree char *child_pid = g_strdup_printf("%d", child->pid);
    if (options->command)
        plan->target.pid = child_pid;
    is_done = is_done && run_perf(plan, session, child, output, error);
    plan->target.pid = NULL;
    session_close(session, NULL);
    return is_done;
}

static void say_lines(const char *message)
{
    g_auto(GStrv) lines = g_strsplit(message, "\n", -1);
    for (char **line = lines; *line; line++)
        terminal_say("%s", *line);
}

static int run(const struct options *options, struct output *output)
{
    const struct record_options *own = options->own;
    g_autoptr(TraceHardware) hardware = trace_hardware_find();
    g_autoptr(GArray) cpus = own->cpus ? filter_read_cpus(own->cpus, NULL) : NULL;
    struct record_plan plan = {
        .target = {cpus, options->command ? "PID" : own->pid, !own->user, options->keep_only},
        .perf_name = own->perf,
        .budget = own->budget,
        .hardware = hardware,
    };
    struct child child = {0};
    g_autoptr(GError) error = NULL;
    /*
     * Standard output belongs to the traced command, so our own output then goes to standard error.
     */
    g_autofree struct output *messages = output_new(STDERR_FILENO);
    bool is_done =
        own->check ? check_machine(&plan, options->kcore, options->socket, output)
                   : record(&plan, options, &child, options->command ? messages : output, &error);
    output_flush(messages);
    if (error)
        say_lines(error->message);
    g_free(plan.perf.path);
    child_collect(&child, true);
    return child.status != 0 ? child.status : is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command record_command = {
    .name = "record",
    .arguments = "[OPTION]... [-a | -C CPUS | -p PID | -- COMMAND...]",
    .summary = "trace this machine, and send that to the daemon",
    .description =
        "Runs perf on this machine's trace hardware, and feeds the daemon until it is\n"
        "interrupted, or the process ends. With a command, it exits with that command's\n"
        "status. It traces in bursts to keep within the budget. With --keep-only it\n"
        "has no budget, and is a flight recorder: clip and save get the newest trace.",
    .examples = "  auxtrace record --check\n"
                "  auxtrace record -a --budget 5 --label role=web\n"
                "  auxtrace record -a --keep-only\n"
                "  auxtrace record --user -- ./program --its-option\n",
    .option_groups = OPTIONS_RECORD | OPTIONS_GENERAL,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct record_options), check_options},
    .run_for_status = run,
};
