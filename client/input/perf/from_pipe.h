/* The input for a pipe from a perf that somebody else has started. */
#pragma once

#include "client/input/common/format.h"
#include "client/input/common/pipe_reader.h"

/* Takes the reader, which is at perf's header, and waits until the trace has been described. */
struct input *perf_from_pipe(struct pipe_reader *reader, const struct input_options *options,
                             GError **error);
