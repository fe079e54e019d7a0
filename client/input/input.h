/* Opens a recording of any format, and pushes it. One thread at a time may use an input. */
#pragma once

#include "client/input/common/format.h"

/*
 * Of a file, reads all but the trace and the images; of a pipe, only its start. "-" is standard
 * input. Damage that leaves something to decode is a warning.
 */
struct input *input_open(const char *path, const struct input_options *options, GError **error);
void input_free(struct input *input);
typedef struct input Input;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_free)

/* A name for the capture of this path, for the caller to free. */
char *input_default_name(const char *path);

/*
 * Opens a capture like `capture`, but with the input's own timing, sends everything and closes it.
 * Borrows the daemon's socket. Returns the capture's status as JSON, for the caller to free.
 */
char *input_push(struct input *input, int socket_fd, struct auxtrace_capture capture,
                 GError **error);
