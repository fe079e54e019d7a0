#include <errno.h>
#include <unistd.h>

#include "client/base/terminal.h"
#include "client/command_list.h"
#include "client/session/command.h"

#define BUILT_IN(word) extern const struct command word##_command;
#define SEPARATE(word, text)                                                                       \
    static const struct command word##_command = {.name = #word, .summary = text};
COMMAND_LIST
#undef BUILT_IN
#undef SEPARATE

#define BUILT_IN(word) &word##_command,
#define SEPARATE(word, text) &word##_command,
static const struct command *const commands[] = {COMMAND_LIST};

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (g_str_equal(commands[i]->name, name))
            return commands[i];
    }
    return NULL;
}

static int show_overview(struct output *output)
{
    output_text(output, "Usage: auxtrace COMMAND [OPTION]...\n\n"
                        "Decodes Arm CoreSight trace with the auxtraced daemon.\n\nCommands:\n");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        output_printf(output, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    output_text(output, "\nEach has its own --help. A query with -i INPUT needs no running daemon."
                        "\n\nExample:\n  auxtrace samples -i perf.data --itrace=i10000g16\n");
    return EXIT_SUCCESS;
}

/* The program is installed beside this one. In a build directory, it is in client/ instead. */
static int execute_separate(const struct command *command, char **arguments)
{
    static const char *const folders[] = {".", "client"};
    g_autofree char *name = g_strconcat("auxtrace-", command->name, NULL);
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *directory = self ? g_path_get_dirname(self) : NULL;
    for (size_t i = 0; directory && i < G_N_ELEMENTS(folders); i++) {
        g_autofree char *path = g_build_filename(directory, folders[i], name, NULL);
        execv(path, arguments);
    }
    execvp(name, arguments);
    terminal_say("cannot run %s, which belongs beside auxtrace or on PATH: %s", name,
                 g_strerror(errno));
    return EXIT_FAILURE;
}

static int run(const struct command *command, char **arguments, struct output *output)
{
    bool is_built_in = command->run || command->run_alone || command->run_for_status;
    return is_built_in ? command_run(command, arguments, output)
                       : execute_separate(command, arguments);
}

static int dispatch(char **arguments, struct output *output)
{
    const char *word = arguments[0];
    if (!word) {
        terminal_say("name a command; auxtrace --help lists them");
        return EXIT_USAGE;
    }
    const struct command *command = find_command(word);
    if (command)
        return run(command, arguments, output);
    if (g_str_equal(word, "--version"))
        return command_show_version(output);
    if (g_str_equal(word, "--help") || g_str_equal(word, "-h") || g_str_equal(word, "help")) {
        char *help[] = {arguments[1], (char[]){"--help"}, NULL};
        return arguments[1] && arguments[1][0] != '-' ? dispatch(help, output)
                                                      : show_overview(output);
    }
    if (word[0] == '-')
        terminal_say("options such as %s follow the command; auxtrace --help lists them", word);
    else
        terminal_say("there is no command '%s'; auxtrace --help lists them", word);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    struct output *output = command_start();
    return command_finish(output, dispatch(argv + MIN(argc, 1), output));
}
