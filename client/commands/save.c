/* `auxtrace save`: writes a span of a capture to a file that opens on any machine. */
#include "client/base/member.h"
#include "client/input/saved/saved_file.h"
#include "client/rpc/summary.h"
#include "client/session/command.h"
#include "client/session/history.h"
#include "client/session/hurry.h"

struct save_options {
    char *path;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 'o', "output", OPTION_SOLE_TEXT(struct save_options, path), "FILE",
     "where to write, or - for standard output"},
};

static bool check(struct options *options, GError **error)
{
    struct save_options *own = options->own;
    options->needs_history = options->wants_lines = true;
    if (!own->path)
        return OPTIONS_REFUSE(error, "give -o FILE");
    return command_check_output(options, &own->path, "a saved capture", error);
}

static void write_reply(struct output *output, const json_t *reply)
{
    if (json_object_get(reply, "head"))
        saved_file_write_head(output, json_object_get(reply, "head"));
    if (json_object_get(reply, "part")) {
        size_t size = 0;
        g_autofree guchar *data = g_base64_decode(member_text(reply, "data", ""), &size);
        saved_file_write_part(output, json_object_get(reply, "part"), cursor_over(data, size));
    }
}

/* Returns the last reply, or the one after which the output failed. */
static json_t *receive_parts(struct connection *connection, struct output *output, GError **error)
{
    for (bool continues = true;;) {
        size_t length = 0;
        const char *message = connection_receive(connection, &length, error);
        g_autoptr(json_t) reply =
            message ? connection_parse_reply(message, &continues, error) : NULL;
        write_reply(output, reply);
        if (!reply || !continues || output->failure)
            return g_steal_pointer(&reply);
    }
}

static bool save(struct session *session, struct output *output, GError **error)
{
    g_autoptr(json_t) parameters =
        history_choose_one(session, "save", error) ? history_prepare_cut(session, error) : NULL;
    if (!parameters ||
        !connection_send_call(session->queries, "SaveCapture", parameters, true, error))
        return false;
    g_autoptr(json_t) last = receive_parts(session->queries, output, error);
    bool was_interrupted = hurry_end();
    if (!last)
        return false;
    saved_file_write_end(output);

    const json_t *status = json_object_get(last, "status");
    summary_say_span(session->captures[0], json_object_get(status, "span"), was_interrupted);
    if (!session->input && summary_has_losses(status))
        summary_say_losses(status);
    return true;
}

static bool run(const struct options *options, struct output *output, GError **error)
{
    const struct save_options *own = options->own;
    return command_write_file(save, options, own->path, output, error);
}

const struct command save_command = {
    .name = "save",
    .arguments = "--capture NAME -o FILE [OPTION]...",
    .summary = "write a span of a capture to a file",
    .description =
        "Writes the trace, its sideband, the stacks at its start and the code that it\n"
        "reached. -i FILE and push FILE open that on any machine. With no span, it saves\n"
        "all the history that is held. A failure leaves FILE as it was.",
    .examples = "  auxtrace save --capture web@3 -o slow.auxtrace\n"
                "  auxtrace save -i perf.data --symfs /srv/rootfs --last 50ms -o end.auxtrace\n",
    .option_groups = OPTIONS_SPAN | OPTIONS_PRIVATE | OPTIONS_INPUT | OPTIONS_BASIC,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct save_options), check},
    .run_alone = run,
};
