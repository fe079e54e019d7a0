#include <inttypes.h>

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/samples/sample_json.h"
#include "client/samples/sample_text.h"
#include "client/session/command.h"
#include "client/session/follow_samples.h"
#include "proto/wire.h"

enum {
    QUIET_MICROSECONDS = 5 * G_USEC_PER_SEC
};

struct printer {
    struct output *output;
    unsigned fields;
    void (*write)(struct output *output, struct json_span sample, unsigned fields);
    uint64_t dropped;
    uint64_t said_dropped;
    int64_t said_at;
};

static void say_dropped(struct printer *printer)
{
    if (printer->dropped > printer->said_dropped)
        terminal_say("%" PRIu64 " samples were dropped so far, as they were not read or made in "
                     "time: --lossless would hold the decoding up instead",
                     printer->dropped);
    printer->said_dropped = printer->dropped;
    printer->said_at = g_get_monotonic_time();
}

/* Drops are also reported as they happen, since following all captures ends only with a signal. */
static void count_dropped(struct printer *printer, uint64_t dropped)
{
    printer->dropped += dropped;
    if (printer->dropped > printer->said_dropped &&
        g_get_monotonic_time() - printer->said_at >= QUIET_MICROSECONDS)
        say_dropped(printer);
}

static void print_sample(struct json_span sample, void *user_data)
{
    struct printer *printer = user_data;
    if (sample_is_gap(sample)) {
        struct sample_members members;
        sample_members_read(sample, &members);
        count_dropped(printer, json_span_integer(members.values[KEY_SAMPLES], 0));
    }
    printer->write(printer->output, sample, printer->fields);
}

static void print_lines(struct json_span lines, uint64_t dropped, void *user_data)
{
    struct printer *printer = user_data;
    count_dropped(printer, dropped);
    output_bulk(printer->output, lines.at, lines.length);
}

static bool has_decoded_from(struct session *session, json_int_t time)
{
    g_autoptr(json_t) statuses = session_statuses(session, NULL);
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        const json_t *span = json_object_get(
            status, json_object_get(status, "keep_only") ? "history" : "decoded_span");
        if (json_is_object(span) && member_number(span, "to") >= time)
            return true;
    }
    return false;
}

/* With no --capture, a span that is still to come is followed in all captures, even later ones. */
static bool wants_history(struct session *session)
{
    const struct options *options = session->options;
    return options->filter_options.last ||
           (options->filter_options.time &&
            (session->captures[0] ||
             has_decoded_from(session, member_number(session->filter, "time_from"))));
}

static bool check(struct options *options, GError **error)
{
    return !options->reconnect || !options->filter_options.last ||
           OPTIONS_REFUSE(error, "--last ends at once: leave out --reconnect");
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct options *options = session->options;

    g_autoptr(json_t) parameters = session_selection(session);
    json_object_set_new(parameters, "shared_memory", json_true());
    if (wants_history(session))
        json_object_set_new(parameters, "history", json_true());
    /* With --calls, letters that only describe the input must not turn on the default samples. */
    if (options->itrace && (!options->calls || options->itrace[strspn(options->itrace, "ZTe, ")]))
        json_object_set_new(parameters, "itrace", wire_text(options->itrace));
    if (options->calls)
        json_object_set_new(parameters, "calls", json_true());
    json_object_set_new(parameters,
                        options->lossless || options->private_daemon ? "lossless" : "sets_pace",
                        json_true());
    struct printer printer = {
        .output = output,
        .fields = options->fields,
        .write = options->json ? sample_json_write : sample_text_write,
    };
    bool is_verbatim = options->json && sample_json_is_verbatim(output, options->fields);
    struct sample_handlers handlers = {print_sample, is_verbatim ? print_lines : NULL,
                                       .user_data = &printer};
    bool followed = follow_samples(
        session, &(struct follow_request){"Subscribe", parameters, handlers, .output = output},
        error);
    say_dropped(&printer);
    return followed;
}

const struct command samples_command = {
    .name = "samples",
    .arguments = "[OPTION]...",
    .summary = "print samples as trace is decoded",
    .description =
        "Prints branch, instruction, call and gap samples as the daemon decodes them.\n"
        "With --capture or -i it ends when that capture closes; otherwise it follows\n"
        "all captures until it is interrupted. With --time or --last, or for a clip, it\n"
        "prints that span from history.",
    .examples = "  auxtrace samples --itrace=i10000g16 --comms nginx --json\n"
                "  auxtrace samples -i perf.data --itrace=cr -F tid,flags,ip,addr,sym\n",
    .option_groups = OPTIONS_SAMPLES | OPTIONS_OF_QUERIES,
    .own.check = check,
    .run = run,
};
