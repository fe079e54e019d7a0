/*
 * An input is a recording that is to be sent to the daemon: a perf.data file, a pipe from perf, a
 * saved capture, or what a debugger saved from a board. This file tells which it is, and has the
 * reader for that format open it. The daemon opens no paths, so the readers also find the code that
 * ran, and send that too.
 *
 * The folders are listed here in the order in which they may include one another:
 *
 * - common/ has the means of reading bytes and of sending to the daemon.
 * - arch/ has what depends on the traced machine's architecture.
 * - code/ finds the code of processes.
 * - kernel/ finds the kernel's code, and follows it as it changes.
 * - perf/ reads perf's files and pipes.
 * - snapshot/ reads Arm's snapshots and bare dumps.
 * - saved/ reads and writes saved captures.
 *
 * One thread at a time may use an input.
 */
#pragma once

#include "client/input/common/format.h"

/*
 * Reads all of a file except its trace and its code, but only the start of a pipe. "-" is standard
 * input. Damage gives only a warning, if something is left to decode.
 */
struct input *input_open(const char *path, const struct input_options *options, GError **error);
void input_free(struct input *input);
typedef struct input Input;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_free)

/* A name for the capture of this path, for the caller to free. */
char *input_default_name(const char *path);

/*
 * Opens a capture, sends everything and closes it. The input decides the capture's timing and
 * whether it is live, and `capture` gives the rest. Borrows the daemon's socket. Returns the
 * capture's status as JSON, for the caller to free.
 */
char *input_push(struct input *input, int socket_fd, struct auxtrace_capture capture,
                 GError **error);
