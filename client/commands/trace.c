/* `auxtrace trace`: each thread's calls in order, with how long they took. */
#include "client/base/duration.h"
#include "client/base/terminal.h"
#include "client/export/listing_formats.h"
#include "client/session/command.h"
#include "client/session/history.h"
#include "client/session/query.h"

struct trace_options {
    char *depth_text;
    char *shortest_text;
    unsigned max_depth;
    int64_t shortest;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "max-depth", OPTION_TEXT(struct trace_options, depth_text), "N",
     "show only N levels of calls"},
    {OPTIONS_OWN, 0, "min-duration", OPTION_TEXT(struct trace_options, shortest_text), "TIME",
     "leave out shorter calls, such as 50us"},
};

static bool check(struct options *options, GError **error)
{
    struct trace_options *own = options->own;
    if (options->inlined)
        return OPTIONS_REFUSE(error, "an inlined function has no calls: leave out --inline");
    own->max_depth = INT32_MAX;
    return options_number("--max-depth", own->depth_text, 0, INT32_MAX, &own->max_depth, error) &&
           duration_parse("--min-duration", own->shortest_text, &own->shortest, error);
}

static bool check_times(const struct listing_request *listing, GError **error)
{
    if (listing->is_timed)
        return true;
    if (listing->shortest > 0) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                            "--min-duration needs usable timestamps, and the trace has none");
        return false;
    }
    terminal_say("the trace has no usable timestamps, so calls have instructions and no durations");
    return true;
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct options *options = session->options;
    const struct trace_options *own = options->own;
    struct sample_log_request request = {"trace", .waits = true, .may_be_empty = true};
    g_autoptr(SampleLog) log = history_check_chosen(session, error)
                                   ? sample_log_collect(session, &request, output, error)
                                   : NULL;
    if (!log || output->failure)
        return log != NULL;
    struct listing_request listing = {
        .log = log,
        .is_timed = log->calls == 0 || log->is_timed,
        .max_depth = own->max_depth,
        .shortest = own->shortest,
    };
    if (!check_times(&listing, error))
        return false;
    int64_t shown = (options->json ? listing_write_json : listing_write_text)(&listing, output);
    if (log->calls == 0)
        terminal_say("%s", query_why_empty(options));
    else if (shown == 0 && own->max_depth > 0 && !output->failure)
        terminal_say("no call took that long");
    return spool_file_check(&log->file, error);
}

const struct command trace_command = {
    .name = "trace",
    .arguments = "[--max-depth N] [OPTION]...",
    .summary = "print each thread's calls in order, with their durations",
    .description = "Prints each thread's calls in order, indented, with their durations, the time\n"
                   "off the CPU and the gaps. Waits and losses are shown even in calls that are\n"
                   "left out. It uses the history that one capture holds, or -i.",
    .examples = "  auxtrace trace --capture web@1 --inside handle_request --min-duration 10us\n"
                "  auxtrace trace -i perf.data --tid 1234 --max-depth 3\n",
    .option_groups = OPTIONS_OF_QUERIES,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct trace_options), check},
    .run = run,
};
