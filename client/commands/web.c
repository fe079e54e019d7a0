#include "client/base/terminal.h"
#include "client/session/command.h"
#include "client/web/access.h"
#include "client/web/web_server.h"

#define DEFAULT_PORT 7464

struct web_options {
    char *port_text;
    char *token_file;
    unsigned port;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "port", OPTION_TEXT(struct web_options, port_text), "N",
     "the port, or 0 for any (default: " G_STRINGIFY(DEFAULT_PORT) " if free)"},
    {OPTIONS_OWN, 0, "token-file", OPTION_TEXT(struct web_options, token_file), "FILE",
     "keep the token in this file, made if absent"},
};

static bool check(struct options *options, GError **error)
{
    struct web_options *own = options->own;
    options->wants_lines = true;
    return options_number("--port", own->port_text, 0, UINT16_MAX, &own->port, error);
}

static bool serve(struct live *live, struct output *output, GError **error)
{
    const struct web_options *own = live->options->own;
    g_autofree char *token = access_token(own->token_file, error);
    struct web_server *server = token ? web_server_new(live, token, error) : NULL;
    if (!server)
        return false;
    unsigned port = own->port_text ? 0 : web_server_listen(server, DEFAULT_PORT, NULL);
    port = port ?: web_server_listen(server, own->port, error);
    if (port) {
        terminal_say("serving the dashboard at this address until interrupted");
        output_printf(output, "http://127.0.0.1:%u/?token=%s\n", port, token);
        if (output_flush(output))
            event_base_dispatch(live->base);
    }
    web_server_free(server);
    return port != 0;
}

static bool run(const struct options *options, struct output *output, GError **error)
{
    return live_run(options, serve, output, error);
}

static const struct command web_command = {
    .name = "web",
    .arguments = "[OPTION]...",
    .description = "Serves a live dashboard on 127.0.0.1, and prints its address. With the same\n"
                   "token, /events has samples as server-sent events, /pprof the profile, and\n"
                   "/metrics counts for Prometheus.",
    .examples = "  auxtrace web --port 8080 --token-file secrets/token\n"
                "  auxtrace web -i perf.data --symfs /srv/rootfs\n",
    .option_groups = OPTIONS_OF_QUERIES & ~OPTIONS_JSON,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct web_options), check},
    .run_alone = run,
};

int main(int argc G_GNUC_UNUSED, char **argv)
{
    return command_main(&web_command, argv);
}
