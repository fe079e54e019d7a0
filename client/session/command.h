/*
 * A command is described by data: its help, the options that it takes and the function that does
 * its work. This parses a command line against that description and runs the function, on the main
 * thread. The commands themselves are in client/commands.
 */
#pragma once

#include "client/session/session.h"

enum {
    EXIT_USAGE = 2
};

/* If the output fails, the body stops early and succeeds. command_finish() reports that failure. */
typedef bool (*command_body)(struct session *session, struct output *output, GError **error);

struct command {
    const char *name;
    const char *arguments;
    const char *summary;
    const char *description;
    const char *examples;
    unsigned option_groups;
    struct own_options own;
    command_body run;
    /* In place of `run`, for a command that opens its own sessions or connections. */
    bool (*run_alone)(const struct options *options, struct output *output, GError **error);
    /* In place of both, for one that reports its own errors and returns the exit status. */
    int (*run_for_status)(const struct options *options, struct output *output);
};

#define OPTIONS_OF_QUERIES                                                                         \
    (OPTIONS_NAMING | OPTIONS_FILTER | OPTIONS_SPAN | OPTIONS_PRIVATE | OPTIONS_INPUT |            \
     OPTIONS_GENERAL)

/* The whole of main() for a command that is a program of its own. Returns the exit status. */
int command_main(const struct command *command, char **arguments);

/*
 * The three steps of command_main(). arguments[0] is the command's name, and command_finish() frees
 * the output.
 */
struct output *command_start(void);
int command_run(const struct command *command, char **arguments, struct output *output);
int command_finish(struct output *output, int status);

/* Opens a session, runs the body and closes the session. */
bool command_with_session(command_body body, const struct options *options, struct output *output,
                          GError **error);

/*
 * Checks the value of -o, which may be NULL, and sets it to that for "-". `binary` names what is
 * written if that is not text, and is otherwise NULL.
 */
bool command_check_output(const struct options *options, char **path, const char *binary,
                          GError **error);

/* As command_with_session(), but the output goes to the file if there is a path. */
bool command_write_file(command_body body, const struct options *options, const char *path,
                        struct output *standard_output, GError **error);

int command_show_version(struct output *output);
