#include "client/session/command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "build_config.h"
#include "client/base/terminal.h"

int command_show_version(struct output *output)
{
    output_text(output, "auxtrace " AUXTRACE_VERSION "\n");
    return EXIT_SUCCESS;
}

static int show_help(const struct command *command, struct output *output)
{
    output_printf(output, "Usage: auxtrace %s %s\n\n%s\n", command->name, command->arguments,
                  command->description);
    options_describe(command->option_groups, &command->own, output);
    output_printf(output, "\nExample:\n%s", command->examples);
    return EXIT_SUCCESS;
}

bool command_with_session(command_body body, const struct options *options, struct output *output,
                          GError **error)
{
    struct session *session = session_open(options, error);
    if (!session)
        return false;
    g_autoptr(GError) failure = NULL;
    g_autoptr(GError) daemon_failure = NULL;
    body(session, output, &failure);
    output_flush(output);
    session_close(session, &daemon_failure);
    /* If the daemon died, that is a better explanation than a closed connection. */
    if (failure && daemon_failure &&
        !g_error_matches(failure, CONNECTION_ERROR, CONNECTION_ERROR_LOST))
        terminal_say("%s", failure->message);
    GError **last = daemon_failure ? &daemon_failure : &failure;
    if (!*last)
        return true;
    g_propagate_error(error, g_steal_pointer(last));
    return false;
}

static int run(const struct command *command, const struct options *options, struct output *output)
{
    if (command->run_for_status)
        return command->run_for_status(options, output);
    g_autoptr(GError) error = NULL;
    if (command->run)
        command_with_session(command->run, options, output, &error);
    else
        command->run_alone(options, output, &error);
    if (error)
        terminal_say("%s", error->message);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_run(const struct command *command, char **arguments, struct output *output)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Options) options =
        options_parse(command->option_groups, &command->own, arguments, &error);
    if (!options) {
        terminal_say("%s", error->message);
        terminal_say("see auxtrace %s --help", command->name);
        return EXIT_USAGE;
    }
    if (options->help)
        return show_help(command, output);
    return options->version ? command_show_version(output) : run(command, options, output);
}

/* If a standard stream is closed, a socket could get its number and then be sent our output. */
static void reserve_standard_streams(void)
{
    int fd = -1;
    do {
        fd = open("/dev/null", O_RDONLY);
    } while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

struct output *command_start(void)
{
    reserve_standard_streams();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if ignored, a private daemon's exit status would be lost */
    return output_new(STDOUT_FILENO);
}

int command_finish(struct output *output, int status)
{
    if (!output_flush(output) && output->failure != EPIPE) {
        terminal_say("cannot write the output: %s", g_strerror(output->failure));
        status = EXIT_FAILURE;
    }
    g_free(output);
    return status;
}

int command_main(const struct command *command, char **arguments)
{
    struct output *output = command_start();
    return command_finish(output, command_run(command, arguments, output));
}
