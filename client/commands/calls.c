/* `auxtrace calls`: how long each function's calls took, or which calls were the slowest. */
#include "client/base/duration.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/profile/profile.h"
#include "client/rpc/summary.h"
#include "client/samples/sample_fields.h"
#include "client/samples/sample_text.h"
#include "client/session/command.h"
#include "client/session/history.h"
#include "client/session/query.h"
#include "proto/wire.h"

enum {
    MAX_SLOWEST = 100000,
    BAR_WIDTH = 40,
};

struct calls_options {
    char *slowest_text;
    char *shortest_text;
    gboolean histogram;
    unsigned slowest;
    int64_t shortest;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "slowest", OPTION_TEXT(struct calls_options, slowest_text), "N",
     "the N slowest calls, each with its callchain"},
    {OPTIONS_OWN, 0, "min-duration", OPTION_TEXT(struct calls_options, shortest_text), "TIME",
     "leave out shorter calls, such as 50us"},
    {OPTIONS_OWN, 0, "histogram", OPTION_FLAG(struct calls_options, histogram), NULL,
     "show how each function's durations are spread"},
};

static bool check(struct options *options, GError **error)
{
    struct calls_options *own = options->own;
    if (own->slowest_text && own->histogram)
        return OPTIONS_REFUSE(error, "give --slowest or --histogram, not both");
    if (options->inlined && !own->slowest_text)
        return OPTIONS_REFUSE(error, "an inlined function has no calls: --inline is for --slowest");
    return options_number("--slowest", own->slowest_text, 1, MAX_SLOWEST, &own->slowest, error) &&
           duration_parse("--min-duration", own->shortest_text, &own->shortest, error);
}

static void write_histogram(struct output *output, const json_t *buckets)
{
    json_int_t most = 1;
    for (size_t i = 0; i < json_array_size(buckets); i++)
        most = MAX(most, member_number(json_array_get(buckets, i), "calls"));
    for (size_t i = 0; i < json_array_size(buckets); i++) {
        const json_t *bucket = json_array_get(buckets, i);
        json_int_t calls = member_number(bucket, "calls");
        g_autofree char *bar = g_strnfill((size_t)((calls * BAR_WIDTH + most - 1) / most), '#');
        output_printf(output, "%10lld   %8s to %8s%s%s\n", calls,
                      duration_format(member_number(bucket, "from")).text,
                      duration_format(member_number(bucket, "to")).text, *bar ? "  " : "", bar);
    }
    output_text(output, "\n");
}

static void write_function(struct output *output, const json_t *function)
{
    static const char *const durations[] = {"min", "p50", "p99", "max", "total"};
    json_int_t calls = member_number(function, "calls");
    output_printf(output, "%10lld %c", calls,
                  member_number(function, "measured") < calls ? '~' : ' ');
    for (size_t i = 0; i < G_N_ELEMENTS(durations); i++)
        output_printf(output, " %8s", duration_format(member_number(function, durations[i])).text);
    json_int_t off_cpu = member_number(function, "off_cpu");
    output_printf(output, " %8s  ", off_cpu > 0 ? duration_format(off_cpu).text : "-");

    const char *dso = member_text(function, "dso", NULL);
    uint64_t start = PROFILE_NO_ADDRESS;
    wire_parse_hex(member_text(function, "start", ""), &start);
    g_autofree char *unnamed = profile_name_for_unnamed(dso, start);
    output_name(output, member_text(function, "sym", unnamed));
    if (dso && member_text(function, "sym", NULL)) {
        output_text(output, "  (");
        output_name(output, profile_base_name(dso));
        output_text(output, ")");
    }
    if (member_number(function, "partial") > 0)
        output_printf(output, "  [%lld partial]", member_number(function, "partial"));
    output_text(output, "\n");
    if (json_object_get(function, "histogram"))
        write_histogram(output, json_object_get(function, "histogram"));
}

static void write_functions(struct output *output, const json_t *functions)
{
    output_printf(output, "%10s   %8s %8s %8s %8s %8s %8s  Function\n", "Calls", "Min", "p50",
                  "p99", "Max", "Total", "Off CPU");
    bool has_estimates = false;
    bool has_partial = false;
    for (size_t i = 0; i < json_array_size(functions) && !output->failure; i++) {
        const json_t *function = json_array_get(functions, i);
        write_function(output, function);
        has_estimates |= member_number(function, "measured") < member_number(function, "calls");
        has_partial |= member_number(function, "partial") > 0;
    }
    if (has_estimates)
        output_text(output,
                    "# ~ marks durations that are estimated between the trace's timestamps.\n");
    if (has_partial)
        output_text(output,
                    "# A partial call began or ended unseen, and so may have taken longer.\n");
}

static void write_slow_call(struct output *output, const json_t *call, unsigned fields)
{
    char *text = json_dumps(call, JSON_COMPACT);
    struct sample_members members;
    sample_members_read((struct json_span){text, strlen(text)}, &members);
    sample_text_write_origin(output, &members, fields);
    bool is_measured = json_is_true(json_object_get(call, "entry_measured")) &&
                       json_is_true(json_object_get(call, "exit_measured"));
    bool is_whole = json_is_true(json_object_get(call, "call_seen")) &&
                    json_is_true(json_object_get(call, "return_seen"));
    output_printf(
        output, "%s%s%s since %s", is_whole ? "" : "at least ", is_measured ? "" : "~",
        duration_format(member_number(call, "exit_time") - member_number(call, "entry_time")).text,
        duration_format_time(member_number(call, "entry_time")).text);
    if (member_number(call, "off_cpu") > 0)
        output_printf(output, ", %s off the CPU",
                      duration_format(member_number(call, "off_cpu")).text);
    output_text(output, "\n");
    sample_text_write_frames(output, members.values[KEY_CALLCHAIN], fields);
    output_text(output, "\n");
    free(text);
}

static json_t *ask(struct session *session, GError **error)
{
    const struct calls_options *own = session->options->own;
    g_autoptr(json_t) parameters = session_selection(session);
    json_object_update_new(parameters,
                           json_pack("{si sI sb}", "slowest", (int)own->slowest, "min_duration",
                                     (json_int_t)own->shortest, "histogram", own->histogram));
    struct reply reply;
    bool was_interrupted = false;
    if (!history_check_chosen(session, error) ||
        !history_ask(session, "GetCalls", parameters, &reply, &was_interrupted, error))
        return NULL;
    json_t *answer = reply_parse(&reply, error);
    const json_t *statuses = json_object_get(answer, "statuses");
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        summary_say_span(member_text(status, "capture", ""), json_object_get(status, "span"),
                         was_interrupted);
        if (!session->input && summary_has_losses(status))
            summary_say_losses(status);
        if (!session->input)
            summary_say_limits(status, SUMMARY_OF_SAMPLES);
    }
    return answer;
}

static bool all_lack_timestamps(const json_t *statuses)
{
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        if (!json_is_false(json_object_get(json_array_get(statuses, i), "timestamps")))
            return false;
    }
    return json_array_size(statuses) > 0;
}

static bool explain_lack(const struct options *options, const json_t *answer, size_t rows,
                         GError **error)
{
    json_int_t untimed = member_number(answer, "untimed");
    if (rows == 0 && (untimed > 0 || all_lack_timestamps(json_object_get(answer, "statuses")))) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                            "durations need usable timestamps, and the trace has none: record with "
                            "them, or give the input --itrace=T if they are on the kernel's clock");
        return false;
    }
    if (rows == 0 && !summary_check_decoded(json_object_get(answer, "statuses"), error))
        return false;
    if (untimed > 0)
        terminal_say("%lld calls are left out, as their trace has no usable timestamps", untimed);
    if (rows == 0)
        terminal_say("%s", ((const struct calls_options *)options->own)->shortest > 0
                               ? "no call took that long"
                               : query_why_empty(options));
    return true;
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct options *options = session->options;
    const struct calls_options *own = options->own;
    g_autoptr(json_t) answer = ask(session, error);
    const json_t *rows = json_object_get(answer, own->slowest ? "slowest" : "functions");
    if (!answer || !explain_lack(options, answer, json_array_size(rows), error))
        return false;

    unsigned fields =
        g_strv_length(session->captures) == 1 ? FIELDS_ALL & ~FIELD_CAPTURE : FIELDS_ALL;
    if (!options->json && !own->slowest && json_array_size(rows) > 0)
        write_functions(output, rows);
    for (size_t i = 0; i < json_array_size(rows) && !output->failure; i++) {
        if (options->json)
            output_json_line(output, json_array_get(rows, i));
        else if (own->slowest)
            write_slow_call(output, json_array_get(rows, i), fields);
    }
    return true;
}

const struct command calls_command = {
    .name = "calls",
    .arguments = "[-S SYMBOL] [OPTION]...",
    .summary = "print how long each function's calls took",
    .description = "Prints a row for each function, with the durations of its calls. It uses the\n"
                   "history that is held, or -i.",
    .examples = "  auxtrace calls --capture web --last 1s -S handle_request --histogram\n"
                "  auxtrace calls -i perf.data -S handle_request --slowest 5\n",
    .option_groups = OPTIONS_OF_QUERIES,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct calls_options), check},
    .run = run,
};
