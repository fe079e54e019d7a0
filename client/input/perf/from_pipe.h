/* The input for a pipe from a perf that the user has started. */
#pragma once

#include "client/input/common/format.h"
#include "client/input/common/pipe_reader.h"

/*
 * Takes ownership of the reader, which is at perf's header. Waits until perf has described the
 * trace.
 */
struct input *perf_from_pipe(struct pipe_reader *reader, const struct input_options *options,
                             GError **error);
