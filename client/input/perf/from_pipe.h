/* The input for a pipe from a perf that somebody else has started. */
#pragma once

#include "client/input/common/format.h"
#include "client/input/common/pipe_reader.h"

/* Takes the pipe, which is at its header, and waits until it describes the trace. */
struct input *perf_from_pipe(struct pipe_reader *reader, const struct input_options *options,
                             GError **error);
