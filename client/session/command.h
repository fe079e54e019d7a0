/*
 * The commands, each described by data. They run on the main thread. client/meson.build says how
 * a folder adds one.
 */
#pragma once

#include "client/session/session.h"

enum {
    EXIT_USAGE = 2
};

/* A failure of the output is not the command's: it stops early, and succeeds. */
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
    /* In place of run, for a command that opens its own sessions, so as to outlive a daemon. */
    bool (*run_alone)(const struct options *options, struct output *output, GError **error);
    /* In place of both, for one that reports its own errors, and returns the exit status. */
    int (*run_for_status)(const struct options *options, struct output *output);
};

#define OPTIONS_OF_QUERIES                                                                         \
    (OPTIONS_NAMING | OPTIONS_FILTER | OPTIONS_PRIVATE | OPTIONS_INPUT | OPTIONS_GENERAL)

/* The whole of main() for a command that is a program of its own. Returns the exit status. */
int command_main(const struct command *command, char **arguments);

/* Its steps. arguments[0] is the command's name, and command_finish() frees the output. */
struct output *command_start(void);
int command_run(const struct command *command, char **arguments, struct output *output);
int command_finish(struct output *output, int status);

/* Opens a session, runs the body and closes the session. */
bool command_with_session(command_body body, const struct options *options, struct output *output,
                          GError **error);

int command_show_version(struct output *output);
