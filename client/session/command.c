#include "client/session/command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "build_config.h"
#include "client/base/output_file.h"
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

static bool is_same_file(const char *one, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool command_check_output(const struct options *options, char **path, const char *binary,
                          GError **error)
{
    if (g_strcmp0(*path, "-") == 0)
        g_clear_pointer(path, g_free);
    if (*path && !**path)
        return OPTIONS_REFUSE(error, "-o: the name is empty");
    if (*path && options->input && is_same_file(*path, options->input))
        return OPTIONS_REFUSE(error, "-o: %s is the input", *path);
    return *path || !binary || !isatty(STDOUT_FILENO) ||
           OPTIONS_REFUSE(error, "%s is not text: give -o FILE", binary);
}

/* The session ends before the commit, as a private daemon's failure may show only then. */
bool command_write_file(command_body body, const struct options *options, const char *path,
                        struct output *standard_output, GError **error)
{
    if (!path)
        return command_with_session(body, options, standard_output, error);
    g_autoptr(OutputFile) file = output_file_open(path, error);
    return file && command_with_session(body, options, output_file_output(file), error) &&
           output_file_commit(file, error);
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
