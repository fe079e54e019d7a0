/* `auxtrace drop`: has the daemon forget closed captures and clips. */
#include "client/session/command.h"

#include "proto/wire.h"

static bool check(struct options *options, GError **error)
{
    return options->captures[0] ||
           OPTIONS_REFUSE(error, "give --capture, with the capture to drop");
}

static bool run(struct session *session, struct output *output G_GNUC_UNUSED, GError **error)
{
    g_autoptr(json_t) parameters = session_choice(session);
    g_autoptr(json_t) reply = connection_call(session->queries, "DropCapture", parameters, error);
    return reply != NULL;
}

const struct command drop_command = {
    .name = "drop",
    .arguments = "--capture NAME [OPTION]...",
    .summary = "have the daemon forget a closed capture or a clip",
    .description = "Drops closed captures and clips, with their profiles and their history. The\n"
                   "clips of a capture stay when it is dropped.",
    .examples = "  auxtrace drop --capture web@3 --capture web@4\n",
    .option_groups = OPTIONS_BASIC,
    .own.check = check,
    .run = run,
};
