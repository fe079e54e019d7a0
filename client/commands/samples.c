#include "client/commands/command.h"
#include "client/commands/follow.h"
#include "client/commands/query.h"
#include "client/commands/sample_json.h"
#include "client/commands/sample_text.h"
#include "proto/wire.h"

struct printer {
    Output *output;
    unsigned fields;
    void (*write)(Output *output, struct slice sample, unsigned fields);
};

static void print_sample(const char *sample, size_t length, void *context)
{
    const struct printer *printer = context;
    printer->write(printer->output, (struct slice){sample, length}, printer->fields);
}

static bool run(Session *session, Output *output, GError **error)
{
    const Options *options = session->options;
    if (options->filter_options.time && !query_require_future(session, "--time", error))
        return false;
    g_autoptr(json_t) parameters = session_selection(session);
    /* Letters that are only about the input must not bring in the default samples. */
    if (options->itrace && (!options->calls || options->itrace[strspn(options->itrace, "ZTe, ")]))
        json_object_set_new(parameters, "itrace", wire_text(options->itrace));
    if (options->calls)
        json_object_set_new(parameters, "calls", json_true());
    if (options->lossless || options->private_daemon)
        json_object_set_new(parameters, "lossless", json_true());
    struct printer printer = {
        .output = output,
        .fields = options->fields,
        .write = options->json ? sample_json_write : sample_text_write,
    };
    return follow_samples(session, &(struct follower){parameters, print_sample, &printer, output},
                          error);
}

const struct command samples_command = {
    .name = "samples",
    .arguments = "[OPTION]...",
    .summary = "print samples as trace is decoded",
    .description = "Prints branch, instruction, call and gap samples as the daemon decodes them.\n"
                   "With --capture or -i it ends when that capture closes; otherwise it follows\n"
                   "all captures until it is interrupted.",
    .examples = "  auxtrace samples --itrace=i10000g16 --comms nginx --json\n"
                "  auxtrace samples -i perf.data --itrace=cr -F tid,flags,ip,addr,sym\n",
    .option_groups = OPTIONS_SAMPLES | OPTIONS_OF_QUERIES,
    .run = run,
};
