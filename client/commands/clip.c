/* `auxtrace clip`: makes a closed capture of a span of another. */
#include "client/base/member.h"
#include "client/rpc/summary.h"
#include "client/session/command.h"
#include "client/session/history.h"
#include "client/session/hurry.h"
#include "proto/wire.h"

struct clip_options {
    char *name;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "name", OPTION_SOLE_TEXT(struct clip_options, name), "CLIP",
     "the clip's name (default: NAME@N)"},
};

static bool check(struct options *options, GError **error)
{
    const struct clip_options *own = options->own;
    if (own->name && !*own->name)
        return OPTIONS_REFUSE(error, "--name: the name is empty");
    return history_option(options) ||
           OPTIONS_REFUSE(error, "give the span with --last DURATION or --time START,STOP");
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct clip_options *own = session->options->own;
    g_autoptr(json_t) parameters =
        history_choose_one(session, "clip", error) ? history_prepare_cut(session, error) : NULL;
    if (!parameters)
        return false;
    if (own->name)
        json_object_set_new(parameters, "name", wire_text(own->name));
    g_autoptr(json_t) reply = connection_call(session->queries, "Clip", parameters, error);
    bool was_interrupted = hurry_end();
    if (!reply)
        return false;

    summary_say_span(session->captures[0], json_object_get(reply, "span"), was_interrupted);
    if (session->options->json) {
        output_json_line(output, reply);
    } else {
        output_name(output, member_text(reply, "clip", ""));
        output_text(output, "\n");
    }
    return true;
}

const struct command clip_command = {
    .name = "clip",
    .arguments = "--capture NAME (--last DURATION | --time START,STOP)",
    .summary = "keep a span of a capture's history as a capture of its own",
    .description =
        "Makes a clip, and prints its name. A clip is a closed capture, so every command\n"
        "works on it, and it outlives the history that it came from.",
    .examples = "  auxtrace clip --capture web --last 200ms --name stall\n",
    .option_groups = OPTIONS_SPAN | OPTIONS_GENERAL,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct clip_options), check},
    .run = run,
};
