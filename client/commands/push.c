#include "client/session/command.h"
#include "proto/wire.h"

static bool run(struct session *session, struct output *output, GError **error)
{
    g_autoptr(json_t) status = session_push(session, true, error);
    if (status)
        session_report_push(session, status, output);
    return status != NULL;
}

const struct command push_command = {
    .name = "push",
    .arguments = "INPUT [OPTION]...",
    .summary = "send a recording to the daemon",
    .description =
        "Sends a perf.data file, a saved capture, an Arm snapshot directory, a bare dump\n"
        "of trace or, for -, the output of perf record -o - to the daemon, with the\n"
        "programs that it ran, and returns when all of it is decoded. The capture is\n"
        "named after the input unless --capture names it.",
    .examples = "  auxtrace push perf.data --symfs /srv/rootfs --capture boot --label host=n1\n",
    .option_groups = OPTIONS_INPUT | OPTIONS_GENERAL,
    .run = run,
};
