/* `auxtrace watch`: sets triggers, and prints a line for each firing. */
#include "client/base/duration.h"
#include "client/base/member.h"
#include "client/base/row_table.h"
#include "client/base/terminal.h"
#include "client/session/command.h"
#include "client/session/follow_samples.h"
#include "proto/wire.h"

#include <string.h>

enum {
    DEFAULT_COUNT = 10
};

struct watch_options {
    char **triggers;
    char *before_text;
    char *after_text;
    char *count_text;
    unsigned count;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "on", OPTION_LIST(struct watch_options, triggers), "TRIGGER",
     "one of the above; may be repeated"},
    {OPTIONS_OWN, 0, "before", OPTION_TEXT(struct watch_options, before_text), "DURATION",
     "how far back a clip begins (default: 10ms)"},
    {OPTIONS_OWN, 0, "after", OPTION_TEXT(struct watch_options, after_text), "DURATION",
     "how long it goes on (default: 1ms)"},
    {OPTIONS_OWN, 0, "count", OPTION_TEXT(struct watch_options, count_text), "N",
     "end after N firings, or never with 0\n(default: 10)"},
};

/* A C++ name has colons too, so a duration is what follows the last one. */
static json_t *read_slow(const char *typed, const char *rest, GError **error)
{
    const char *colon = strrchr(rest, ':');
    g_autofree char *option = g_strconcat("--on ", typed, NULL);
    int64_t duration = 0;
    if (!colon || colon == rest || colon[-1] == ':') {
        (void)OPTIONS_REFUSE(error, "%s: give a function and a duration, as in slow:handle:5ms",
                             option);
        return NULL;
    }
    g_autofree char *symbol = g_strndup(rest, (size_t)(colon - rest));
    return duration_parse(option, colon + 1, &duration, error)
               ? json_pack("{ss so sI}", "type", "slow", "symbol", wire_text(symbol), "duration",
                           (json_int_t)duration)
               : NULL;
}

static bool add_trigger(json_t *triggers, const char *typed, GError **error)
{
    json_t *trigger = NULL;
    if (g_str_equal(typed, "crash") || g_str_equal(typed, "loss"))
        trigger = json_pack("{ss}", "type", typed);
    else if (g_str_has_prefix(typed, "enter:") && typed[strlen("enter:")])
        trigger =
            json_pack("{ss so}", "type", "enter", "symbol", wire_text(typed + strlen("enter:")));
    else if (g_str_has_prefix(typed, "slow:"))
        trigger = read_slow(typed, typed + strlen("slow:"), error);
    else
        return OPTIONS_REFUSE(
            error, "--on: '%s' is not enter:SYMBOL, slow:SYMBOL:DURATION, crash or loss", typed);
    if (!trigger)
        return false;
    json_object_set_new(trigger, "name", wire_text(typed));
    json_array_append_new(triggers, trigger);
    return true;
}

static bool add_triggers(json_t *triggers, char **typed, GError **error)
{
    for (; typed && *typed; typed++) {
        if (!add_trigger(triggers, *typed, error))
            return false;
    }
    return true;
}

static bool add_duration(json_t *parameters, const char *option, const char *text, GError **error)
{
    int64_t nanoseconds = 0;
    if (!duration_parse(option, text, &nanoseconds, error))
        return false;
    if (text)
        json_object_set_new(parameters, option + strlen("--"), json_integer(nanoseconds));
    return true;
}

static bool describe_triggers(const struct options *options, json_t *parameters, GError **error)
{
    const struct watch_options *own = options->own;
    json_t *triggers = json_array();
    json_object_set_new(parameters, "triggers", triggers);
    return add_triggers(triggers, own->triggers, error) &&
           add_triggers(triggers, options->command, error) &&
           add_duration(parameters, "--before", own->before_text, error) &&
           add_duration(parameters, "--after", own->after_text, error);
}

static bool check(struct options *options, GError **error)
{
    struct watch_options *own = options->own;
    own->count = DEFAULT_COUNT;
    if (!own->triggers)
        return OPTIONS_REFUSE(error, "give a trigger, as in --on slow:handle_request:5ms");
    if (options->filter_options.last)
        return OPTIONS_REFUSE(
            error,
            "triggers watch trace as it is decoded: leave out --last, or use auxtrace calls");
    g_autoptr(json_t) parameters = json_object();
    return describe_triggers(options, parameters, error) &&
           options_number("--count", own->count_text, 0, INT32_MAX, &own->count, error);
}

struct printer {
    const struct options *options;
    struct output *output;
    GSequence *earliest; /* the firings that are held back to be sorted; or NULL */
    uint64_t printed;
    json_int_t missed;
    bool has_said_no_clip;
};

static void write_text(struct output *output, const json_t *firing)
{
    output_name(output, member_text(firing, "comm", "[unknown]"));
    if (json_is_integer(json_object_get(firing, "tid")))
        output_printf(output, " %lld/%lld", member_number(firing, "pid"),
                      member_number(firing, "tid"));
    if (json_is_integer(json_object_get(firing, "time")))
        output_printf(output, " %s", duration_format_time(member_number(firing, "time")).text);
    output_text(output, ": ");
    output_name(output, member_text(firing, "trigger", ""));
    if (json_object_get(firing, "duration")) {
        output_printf(output, " took %s%s%s",
                      json_is_true(json_object_get(firing, "partial")) ? "at least " : "",
                      json_is_true(json_object_get(firing, "measured")) ? "" : "about ",
                      duration_format(member_number(firing, "duration")).text);
        if (member_number(firing, "off_cpu") > 0)
            output_printf(output, " (%s off the CPU)",
                          duration_format(member_number(firing, "off_cpu")).text);
    } else if (json_object_get(firing, "reason")) {
        output_text(output, " of trace: ");
        output_name(output, member_text(firing, "reason", ""));
    } else if (g_str_equal(member_text(firing, "trigger", ""), "crash")) {
        output_text(output, " in ");
        output_name(output, member_text(firing, "sym", member_text(firing, "dso", "[unknown]")));
    }
    if (member_text(firing, "clip", NULL)) {
        output_text(output, ", clip ");
        output_name(output, member_text(firing, "clip", ""));
    }
    output_text(output, "\n");
}

static void print_firing(void *firing, void *user_data)
{
    struct printer *printer = user_data;
    const char *why = member_text(firing, "why_no_clip", NULL);
    if (why && !printer->has_said_no_clip)
        terminal_say("some firings get no clip: %s", why);
    printer->has_said_no_clip |= why != NULL;
    printer->printed++;
    if (printer->options->json)
        output_json_line(printer->output, firing);
    else
        write_text(printer->output, firing);
}

static int compare_firings(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    RETURN_IF_UNEQUAL(member_number(one, "time"), member_number(other, "time"));
    RETURN_IF_UNEQUAL(member_number(one, "tid"), member_number(other, "tid"));
    RETURN_IF_UNEQUAL(member_number(one, "cpu"), member_number(other, "cpu"));
    return 0;
}

static void hold_back(struct printer *printer, json_t *firing)
{
    const struct watch_options *own = printer->options->own;
    g_sequence_insert_sorted(printer->earliest, json_incref(firing), compare_firings, NULL);
    if (g_sequence_get_length(printer->earliest) > (int)own->count)
        g_sequence_remove(g_sequence_iter_prev(g_sequence_get_end_iter(printer->earliest)));
}

static void on_reply(json_t *reply, void *user_data)
{
    struct printer *printer = user_data;
    const json_t *firings = json_object_get(reply, "firings");
    for (size_t i = 0; i < json_array_size(firings); i++) {
        if (printer->earliest)
            hold_back(printer, json_array_get(firings, i));
        else
            print_firing(json_array_get(firings, i), printer);
    }
    if (printer->missed == 0 && member_number(reply, "missed") > 0)
        terminal_say("firings are being missed, as they come faster than they are read");
    printer->missed = MAX(printer->missed, member_number(reply, "missed"));
}

static void release_json(void *json)
{
    json_decref(json);
}

static bool awaits_slow_calls(const struct watch_options *own)
{
    for (char **typed = own->triggers; *typed; typed++) {
        if (g_str_has_prefix(*typed, "slow:"))
            return true;
    }
    return false;
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct options *options = session->options;
    const struct watch_options *own = options->own;
    /* Threads are replayed side by side, but a file must give the same firings each time. */
    bool picks_earliest = session->input && !session->input->is_pipe && own->count > 0;
    g_autoptr(json_t) parameters = session_selection(session);
    describe_triggers(options, parameters, NULL);
    json_object_update_new(parameters,
                           json_pack("{sI sb sb}", picks_earliest ? "earliest" : "count",
                                     (json_int_t)own->count, "clips", !session->input,
                                     session->input ? "lossless" : "sets_pace", true));

    g_autoptr(GSequence) earliest = picks_earliest ? g_sequence_new(release_json) : NULL;
    struct printer printer = {options, output, .earliest = earliest};
    g_autoptr(json_t) status = NULL;
    struct follow_request request = {
        "Watch", parameters, {.reply = on_reply, .user_data = &printer}, output, &status};
    bool is_done = follow_samples(session, &request, error);
    if (earliest)
        g_sequence_foreach(earliest, print_firing, &printer);
    if (printer.missed > 0)
        terminal_say("%lld firings were missed", printer.missed);
    if (json_is_false(json_object_get(status, "timestamps")) && awaits_slow_calls(own))
        terminal_say("the trace has no usable timestamps, so only a call that lasts from one "
                     "buffer to another can be seen to be slow");
    if (is_done && printer.printed == 0 && !output->failure)
        terminal_say("no trigger fired");
    return is_done;
}

const struct command watch_command = {
    .name = "watch",
    .arguments = "[--capture NAME] --on TRIGGER... [OPTION]...",
    .summary = "catch slow calls, crashes and losses as clips",
    .description =
        "Prints a line each time that a trigger fires, and keeps the trace around it as a\n"
        "clip. With -i there are no clips. The triggers are:\n\n"
        "  enter:SYMBOL          a thread calls the function\n"
        "  slow:SYMBOL:DURATION  a call of it has taken longer than this\n"
        "  crash                 a thread ends while its last user instruction is a fault\n"
        "  loss                  trace is lost",
    .examples = "  auxtrace watch --capture web --on slow:handle_request:5ms --on crash\n",
    .option_groups = OPTIONS_OF_QUERIES,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct watch_options), check, true},
    .run = run,
};
